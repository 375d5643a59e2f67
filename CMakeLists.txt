cmake_minimum_required(VERSION 3.20)

project(ECONIB)

set(EXTENSION_HOMEPAGE "https://github.com/econib/SlicerECONIB")
set(EXTENSION_CONTRIBUTORS "The ECONIB developers")
set(EXTENSION_DESCRIPTION "Glioma segmentation, vascular input function and Tofts maps from brain DCE-MRI in one click.")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/econib/SlicerECONIB/main/Resources/Icons/ECONIB.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/econib/SlicerECONIB/main/docs/images/views.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(ECONIB)

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ECONIBLib/*.py)
file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} Resources/*)
slicerMacroBuildScriptedModule(NAME ECONIBLib SCRIPTS ${scripts} RESOURCES ${resources})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
