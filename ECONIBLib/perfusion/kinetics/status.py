"""Why a voxel has or lacks a value. The numbers are part of the result format."""

from enum import IntEnum


class Status(IntEnum):
    """The code of a voxel in `status.nrrd` and in `KineticFit.status`."""

    OUTSIDE_REGION = 0
    FITTED = 1
    NO_LEAK = 2
    VE_UNDETERMINED = 3
    AT_BOUND = 4
    NO_T1 = 5
    UNUSABLE_SIGNAL = 6
    LEFT_SLAB = 7
    FAST_LEAK_OR_VP = 8
    LEAK_UNCERTAIN = 9


STATUS_DESCRIPTIONS = {
    Status.OUTSIDE_REGION: "outside the fitted region",
    Status.FITTED: "fitted",
    Status.NO_LEAK: "no measurable leak; ve and kep undetermined",
    Status.VE_UNDETERMINED: "leaks slowly; too little returns to give ve and kep",
    Status.AT_BOUND: "fitted, with a volume fraction at its upper bound",
    Status.NO_T1: "no T1",
    Status.UNUSABLE_SIGNAL: "no concentration explains the signal",
    Status.LEFT_SLAB: "moved out of the slab",
    Status.FAST_LEAK_OR_VP: "a fast leak cannot be told from vp; Ktrans, ve and kep undetermined",
    Status.LEAK_UNCERTAIN: "Ktrans is within its noise; ve and kep undetermined",
}
