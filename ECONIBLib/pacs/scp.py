"""Accept images, and acknowledge each only once it is safe on disk."""

from __future__ import annotations

import io
import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydicom
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.events import Event

from ECONIBLib.core.errors import InputError
from ECONIBLib.dicom.index import MR_SOP_CLASS_UIDS
from ECONIBLib.dicom.pixels import can_decode
from ECONIBLib.pacs.peers import Tls, validate_ae_title
from ECONIBLib.pacs.server import NonBlockingServer
from ECONIBLib.pacs.spool import Spool, SpoolEntry, hash_to_file_name, write_durably

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
VERIFICATION_SOP_CLASS_UID = "1.2.840.10008.1.1"
# In the order of preference: uncompressed, lossless, lossy. Pillow claims JPEG Extended, but decodes only 8 bits.
TRANSFER_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    *(uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K, uid.JPEGBaseline8Bit),
)
# More than the SOPInstanceUID identifies an image, since some anonymizers give every file the same one.
IDENTITY_KEYWORDS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "InstanceNumber", "ImagePositionPatient")
MAX_ASSOCIATIONS = 32
log = logging.getLogger("econib")


class Receiver:
    """A storage SCP. Each of `allowed_callers` is `AE_TITLE`, or `AE_TITLE@ADDRESS` with an address or a network."""

    def __init__(self, spool: Spool, allowed_callers: Sequence[str]) -> None:
        self.spool, self.lock = spool, threading.Lock()
        self.transfer_markers: dict[Association, dict[SpoolEntry, Path]] = {}
        try:
            self.allowed_callers = [
                (validate_ae_title(title), ipaddress.ip_network(address, strict=False) if address else None)
                for title, _, address in (text.partition("@") for text in allowed_callers)
            ]
        except ValueError as error:
            message = "{--allow} is not usable: {error} Give AE_TITLE or AE_TITLE@IP_ADDRESS."
            raise InputError(message, error=error) from error

    def start_server(self, address: str, port: int, title: str, tls: Tls | None) -> NonBlockingServer:
        """Return a server that accepts associations in a thread until its `shutdown` is called."""
        entity = AE(validate_ae_title(title))
        entity.maximum_pdu_size, entity.maximum_associations = 2**20, MAX_ASSOCIATIONS
        syntaxes: list[Any] = list(filter(can_decode, TRANSFER_SYNTAXES))
        storage_classes = (str(context.abstract_syntax) for context in AllStoragePresentationContexts)
        for sop_class_uid in (VERIFICATION_SOP_CLASS_UID, *storage_classes):
            entity.add_supported_context(sop_class_uid, syntaxes)
        handlers: list[Any] = [
            (evt.EVT_REQUESTED, self._on_requested),
            (evt.EVT_C_STORE, self._on_store),
            (evt.EVT_RELEASED, self._on_released),
            (evt.EVT_ABORTED, self._on_aborted),
        ]
        try:
            ip_address = str(socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][4][0])
            if not (self.allowed_callers or ipaddress.ip_address(ip_address).is_loopback):
                message = "Other machines can reach {address}. List the callers with {--allow} AE_TITLE@IP_ADDRESS."
                raise InputError(message, address=address)
            ssl_context = tls.create_context(is_server=True) if tls else None
            server = NonBlockingServer(
                entity, (ip_address, port), entity.ae_title, entity.supported_contexts, ssl_context, handlers
            )
        except (OSError, OverflowError) as error:
            message = "ECONIB cannot listen on {address}:{port} ({error}). Choose another {--bind} or {--port}."
            raise InputError(message, address=address, port=port, error=error) from error
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    def is_receiving(self, entry: SpoolEntry) -> bool:
        """Return whether an association that has stored images of `entry` is still open."""
        with self.lock:
            markers = self.transfer_markers
            return any(entry in markers[association] and association.is_established for association in markers)

    def _on_requested(self, event: Event) -> None:
        caller = event.assoc.requestor
        title, address = getattr(caller.primitive, "calling_ae_title", "").strip(), ipaddress.ip_address(caller.address)
        if self.allowed_callers and not any(
            title == allowed_title and (network is None or address in network)
            for allowed_title, network in self.allowed_callers
        ):
            log.warning("Rejected %r from %s.", title, address)
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # permanently: the calling AE title is not recognized
            event.assoc.kill()

    def _on_store(self, event: Event) -> int:
        content = event.encoded_dataset()
        request: Any = event.request
        try:
            header = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True, specific_tags=[*IDENTITY_KEYWORDS])
            entry = self.spool.get_entry(header.get("PatientID", ""), header.StudyInstanceUID)
            name = hash_to_file_name(request.AffectedSOPInstanceUID, *map(header.get, IDENTITY_KEYWORDS))
        except Exception:  # a corrupt object can make pydicom raise nearly anything
            return CANNOT_UNDERSTAND
        is_image = request.AffectedSOPClassUID in MR_SOP_CLASS_UIDS
        try:
            if is_image:
                self._mark_transfer(event.assoc, entry)
            directory = entry.image_directory if is_image else entry.directory / "other"
            write_durably(directory / f"{name}.dcm", content, self.spool.scratch_directory)
        except OSError as error:
            log.error("An image was not accepted: %s.", error.strerror)
            return OUT_OF_RESOURCES
        return SUCCESS

    def _mark_transfer(self, association: Association, entry: SpoolEntry) -> None:
        with self.lock:
            markers = self.transfer_markers.setdefault(association, {})
            if entry not in markers:
                path = entry.directory / f"receiving-{secrets.token_hex(4)}"
                write_durably(path, b"", self.spool.scratch_directory)
                markers[entry] = path

    def _on_released(self, event: Event) -> None:
        """A clean release also completes the transfers of that study that were aborted before it."""
        with self.lock:
            entries = self.transfer_markers.pop(event.assoc, {})
            active_paths = {path for markers in self.transfer_markers.values() for path in markers.values()}
            for path in {path for entry in entries for path in entry.list_transfer_markers()} - active_paths:
                path.unlink(missing_ok=True)

    def _on_aborted(self, event: Event) -> None:
        with self.lock:
            self.transfer_markers.pop(event.assoc, None)
