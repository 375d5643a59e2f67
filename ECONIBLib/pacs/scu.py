"""Store a result's DICOM objects in a PACS."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pydicom
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import StrPath
from ECONIBLib.outputs.directory import list_dicom_objects
from ECONIBLib.pacs.peers import DEFAULT_AE_TITLE, Peer, Tls, validate_ae_title

type DeliveryState = Literal["stored", "refused", "failed"]

# C-STORE statuses, PS3.7 annex C.
PROCESSING_FAILURE, DUPLICATE_INSTANCE, RESOURCE_LIMITATION = 0x0110, 0x0111, 0x0213
OUT_OF_RESOURCES = range(0xA700, 0xA800)
REJECTED_TRANSIENT = 0x02


@dataclass(frozen=True)
class Delivery:
    """What became of one object. A retry cannot change "refused", and may change "failed"."""

    name: str
    state: DeliveryState
    detail: str = ""
    is_associated: bool = True  # False if the object cannot have reached the PACS
    is_transient: bool = True  # False for a failure that may recur for ever


def send(
    folder: StrPath,
    to: str,
    *,
    title: str = DEFAULT_AE_TITLE,
    timeout_s: float = 30,
    tls: Tls | None = None,
    skip: Collection[str] = (),
) -> list[Delivery]:
    """Send a result's `dicom/`, without the files in `skip`, to `AE_TITLE@HOST:PORT`. Return each object's outcome."""
    peer, entity = Peer.parse(to), AE(validate_ae_title(title))
    try:
        paths = [path for path in list_dicom_objects(Path(folder)) if path.name not in skip]
        datasets = {path.name: pydicom.dcmread(path) for path in paths}
    except (OSError, InvalidDicomError) as error:
        message = "A DICOM result is missing or damaged ({error}). Run `econib refit --dicom`."
        raise InputError(message, error=error) from error
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = timeout_s
    for sop_class_uid in dict.fromkeys(dataset.SOPClassUID for dataset in datasets.values()):
        entity.add_requested_context(sop_class_uid, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    tls_arguments = (tls.create_context(is_server=False), peer.host) if tls else None

    deliveries: list[Delivery] = []
    while pending_names := list(datasets)[len(deliveries) :]:  # some archives abort on an object that they reject
        try:
            association = entity.associate(peer.host, peer.port, ae_title=peer.title, tls_args=tls_arguments)
        except OSError as error:
            detail = f"{peer} cannot be reached: {error}"
            return deliveries + [Delivery(name, "failed", detail, is_associated=False) for name in pending_names]
        if not association.is_established:
            return deliveries + [_describe_failed_association(name, association, peer) for name in pending_names]
        for name in pending_names:
            deliveries.append(_store_dataset(name, association, datasets[name]))
            if not association.is_established:
                break
        association.release()
    return deliveries


def _describe_failed_association(name: str, association: Association, peer: Peer) -> Delivery:
    if association.is_rejected:
        response: Any = association.acceptor.primitive
        detail = f"{peer} rejected the association; check both AE titles"
        return Delivery(name, "failed", detail, is_associated=False, is_transient=response.result == REJECTED_TRANSIENT)
    if association.rejected_contexts:
        return Delivery(name, "refused", f"{peer} accepts none of these classes", is_associated=False)
    return Delivery(name, "failed", f"{peer} does not answer; check the address, the port and TLS", is_associated=False)


def _store_dataset(name: str, association: Association, dataset: Dataset) -> Delivery:
    if all(context.abstract_syntax != dataset.SOPClassUID for context in association.accepted_contexts):
        return Delivery(name, "refused", f"the PACS does not accept {dataset.SOPClassUID.name}")
    try:
        status = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # the association has just ended
        status = None
    if status is None:
        association.abort()
        return Delivery(name, "failed", "no reply: the PACS aborted, or the timeout passed", is_transient=False)
    category = code_to_category(status)
    detail = f"status 0x{status:04X} {STORAGE_SERVICE_CLASS_STATUS.get(status, ('', category))[1]}" if status else ""
    if category in ("Success", "Warning") or status == DUPLICATE_INSTANCE:
        return Delivery(name, "stored", detail)
    is_transient = status in OUT_OF_RESOURCES or status == RESOURCE_LIMITATION
    state: DeliveryState = "failed" if is_transient or status == PROCESSING_FAILURE else "refused"
    return Delivery(name, state, detail, is_transient=is_transient)
