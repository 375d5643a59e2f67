"""A study's images: as they were read, and after alignment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ECONIBLib.analysis.acquisition import AcquisitionHeaders
from ECONIBLib.analysis.provenance import Provenance
from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.core.settings import ANATOMY_ROLES
from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.imaging.series import AcquisitionParameters, Series


@dataclass(frozen=True, eq=False)
class Study:
    """The series by role, each on its own grid."""

    scans: dict[str, Volume]  # by network channel; masks refer to the first
    dce: Series | None
    vfa: list[Series]
    t1_map_ms: Volume | None
    b1: Volume | None  # actual over nominal flip angle
    patient: PatientRecord | None
    sources: dict[str, str]  # by role, a description that identifies nobody
    warnings: tuple[Diagnostic, ...] = ()
    set_aside: Diagnostic | None = None  # the series without a role, and why

    def explain_empty_role(self, message: Diagnostic) -> Diagnostic:
        """Return `message`, followed by the series that were set aside."""
        return Diagnostic.join("\n", filter(None, [message, self.set_aside]))


@dataclass(frozen=True, eq=False)
class AlignedStudy:
    """The study in the reference space, that of the first DCE frames. Bare arrays are on the DCE grid, (k, j, i)."""

    dce: Series
    vfa: Array | None  # (angles, k, j, i)
    vfa_parameters: list[AcquisitionParameters]
    t1_map_ms: Array | None
    b1: Array | None
    anatomy: Volume | None  # in its own space
    dce_to_anatomy: Array  # 4 x 4, of LPS positions in mm
    brain: Array | None
    provenance: Provenance
    other_scans: Mapping[str, Volume] = field(default_factory=dict)  # by role, in the space of `anatomy`

    @property
    def headers(self) -> AcquisitionHeaders:
        """The acquisition values that the headers state."""
        return AcquisitionHeaders.from_series(self.dce, self.vfa_parameters, self.t1_map_ms is not None)

    def get_background(self) -> Volume:
        """Return the scan to show results on, in the reference space."""
        if not self.anatomy:
            return Volume(np.nan_to_num(self.dce.array[0]), self.dce.grid)
        return self._to_reference_space(self.anatomy)

    def get_scans(self) -> dict[str, Volume]:
        """Return each anatomical scan by its role, in the reference space."""
        network = self.provenance.network
        roles = network.channels if network else [role for role in ANATOMY_ROLES if role in self.provenance.inputs]
        scans = {roles[0]: self.anatomy} if self.anatomy and roles and roles[0] in ANATOMY_ROLES else {}
        return {role: self._to_reference_space(scan) for role, scan in (scans | dict(self.other_scans)).items()}

    def _to_reference_space(self, scan: Volume) -> Volume:
        return Volume(scan.array, scan.grid.apply_transform(np.linalg.inv(self.dce_to_anatomy)))
