"""The context menu of a study in the Data module. Slicer requires that the file and the class share their name.

The method names are those of qSlicerSubjectHierarchyScriptedPlugin.
"""

from typing import Any

import qt
import slicer

from ECONIBLib.extension.host import MODULE_NAME, Host
from ECONIBLib.extension.scene.hierarchy import get_study_uid


class ECONIBSubjectHierarchyPlugin:
    """Offers to analyse a DICOM study, or the study of a series."""

    def __init__(self, scripted_plugin: Any) -> None:
        self._scripted_plugin, self._study_uid = scripted_plugin, ""
        self._action = qt.QAction(f"Open study in {MODULE_NAME}", scripted_plugin)
        self._action.connect("triggered()", lambda: Host().open_module().study.select_database_study(self._study_uid))
        scripted_plugin.name = MODULE_NAME
        slicer.qSlicerSubjectHierarchyPluginHandler.instance().registerPlugin(scripted_plugin)

    def itemContextMenuActions(self) -> list[Any]:
        """Return all actions. Slicer hides them before each menu opens."""
        return [self._action]

    def showContextMenuActionsForItem(self, item_id: int) -> None:
        """Show the action if the item belongs to a DICOM study."""
        self._study_uid = get_study_uid(item_id)
        self._action.visible = bool(self._study_uid)
