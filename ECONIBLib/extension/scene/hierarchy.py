"""Place an analysis in the subject hierarchy: one folder, under its DICOM study."""

from __future__ import annotations

import io
from collections.abc import Iterable

import slicer

from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.extension.scene.attributes import Node

FOLDER_UID_NAME = "ECONIB"
PLOT_CLASSES = ("vtkMRMLPlotChartNode", "vtkMRMLPlotSeriesNode", "vtkMRMLTableNode")
CONSTANTS = slicer.vtkMRMLSubjectHierarchyConstants


def get_study_uid(item_id: int) -> str:
    """Return the StudyInstanceUID of a study item, or of the study above an item; empty if there is none."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    study_item = item_id and _find_study_item(item_id)
    return str(hierarchy.GetItemUID(study_item, CONSTANTS.GetDICOMUIDName())) if study_item else ""


def find_folder(uid: str) -> int:
    """Return the item ID of the folder with this UID, or 0."""
    return int(slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByUID(FOLDER_UID_NAME, uid))


def create_folder(uid: str, name: str, patient: PatientRecord | None, dce_node: Node | None) -> None:
    """Create a folder under the study of `patient`, or else under that of `dce_node`, or else at the top level."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    dce_item = dce_node and hierarchy.GetItemByDataNode(dce_node)
    parent_item = (patient and _ensure_study_item(patient)) or (dce_item and _find_study_item(dce_item))
    folder_item = hierarchy.CreateFolderItem(parent_item or hierarchy.GetSceneItemID(), name)
    hierarchy.SetItemUID(folder_item, FOLDER_UID_NAME, uid)


def move_into_folder(uid: str, nodes: Iterable[Node]) -> None:
    """Move those of `nodes` that are at the top level into the folder. Tables and charts go into a subfolder."""
    hierarchy, folder_item = slicer.mrmlScene.GetSubjectHierarchyNode(), find_folder(uid)
    for node in nodes if folder_item else ():
        item = hierarchy.GetItemByDataNode(node)
        if node.GetHideFromEditors() or (item and hierarchy.GetItemParent(item) != hierarchy.GetSceneItemID()):
            continue
        parent_item = folder_item
        if any(map(node.IsA, PLOT_CLASSES)) and not (parent_item := find_folder(f"{uid}-plots")):
            parent_item = hierarchy.CreateFolderItem(folder_item, "Tables and plots")
            hierarchy.SetItemUID(parent_item, FOLDER_UID_NAME, f"{uid}-plots")
            hierarchy.SetItemExpanded(parent_item, False)
        if item:
            hierarchy.SetItemParent(item, parent_item)
        else:  # only the desktop application adds an item for each new node
            hierarchy.CreateItem(parent_item, node)


def hide_node(node: Node) -> None:
    """Keep `node` out of the Data module and the Save dialog. It is still saved with the scene."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    node.SetHideFromEditors(True)
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(item, False, False)


def remove_folder(uid: str) -> None:
    """Remove the folder, its subfolder, and the study and patient above it, as far as they are empty."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = find_folder(f"{uid}-plots") or find_folder(uid)
    while item and item != hierarchy.GetSceneItemID() and not hierarchy.GetNumberOfItemChildren(item):
        parent_item = hierarchy.GetItemParent(item)
        hierarchy.RemoveItem(item, False, False)
        item = parent_item


def _find_study_item(item_id: int) -> int:
    hierarchy, level = slicer.mrmlScene.GetSubjectHierarchyNode(), CONSTANTS.GetDICOMLevelStudy()
    if item_id == hierarchy.GetSceneItemID():
        return 0
    return item_id if hierarchy.IsItemLevel(item_id, level) else int(hierarchy.GetItemAncestorAtLevel(item_id, level))


def _ensure_study_item(patient: PatientRecord) -> int:
    """Return the study's item, with the UIDs that DICOMLib/DICOMPlugin.py uses, so that series loaded later join it."""
    import pydicom

    hierarchy, uid_name = slicer.mrmlScene.GetSubjectHierarchyNode(), CONSTANTS.GetDICOMUIDName()
    headers = patient.read_headers()
    if not (name := next((name for name in headers if name.startswith("dce/")), None)):
        return 0
    header = pydicom.dcmread(io.BytesIO(headers[name]), force=True)
    if not (study_uid := str(header.get("StudyInstanceUID", ""))):
        return 0
    if study_item := hierarchy.GetItemByUID(uid_name, study_uid):
        return int(study_item)

    def describe_item(item: int, uid: str, keywords: Iterable[str]) -> None:
        hierarchy.SetItemUID(item, uid_name, uid)
        for keyword in keywords:
            hierarchy.SetItemAttribute(
                item, CONSTANTS.GetDICOMAttributePrefix() + keyword, str(header.get(keyword, ""))
            )

    patient_uid = patient.id or f"Patient-{study_uid}"
    if not (patient_item := hierarchy.GetItemByUID(uid_name, patient_uid)):
        patient_item = hierarchy.CreateSubjectItem(
            hierarchy.GetSceneItemID(), f"{patient.name or 'No name'} ({patient_uid})"
        )
        describe_item(patient_item, patient_uid, ("PatientName", "PatientID", "PatientSex", "PatientBirthDate"))
    description = header.get("StudyDescription") or "No study description"
    study_item = hierarchy.CreateStudyItem(patient_item, f"{description} ({patient.study_date})")
    describe_item(study_item, study_uid, ("StudyInstanceUID", "StudyID", "StudyDescription", "StudyDate", "StudyTime"))
    return int(study_item)
