slicerMacroBuildScriptedModule(NAME ECONIB SCRIPTS ECONIB.py WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ECONIB.py)
endif()
