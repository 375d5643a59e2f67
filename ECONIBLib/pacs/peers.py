"""Addresses and TLS."""

from __future__ import annotations

import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from ECONIBLib.core.errors import InputError

DEFAULT_AE_TITLE = "ECONIB"
AE_TITLE_PATTERN = r"[ -\[\]-~]{1,16}"


@dataclass(frozen=True)
class Peer:
    """The AE title and network address of a PACS."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Peer:
        """Return the peer of `AE_TITLE@HOST:PORT`, or raise InputError."""
        match = re.fullmatch(rf"({AE_TITLE_PATTERN})@\[?([^\s@\[\]]+)\]?:(\d{{1,5}})", text.strip())
        if not (match and match[1].strip() and 0 < int(match[3]) < 65_536):
            message = "'{text}' is not a PACS address. Give AE_TITLE@HOST:PORT, such as ORTHANC@localhost:4242."
            raise InputError(message, text=text)
        return cls(match[1].strip(), match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class Tls:
    """PEM files. Each side verifies the other's certificate against `authority`."""

    authority: Path
    certificate: Path | None = None
    key: Path | None = None

    def create_context(self, is_server: bool) -> ssl.SSLContext:
        """Return a context that requires the other side's certificate, or raise InputError."""
        if is_server and not self.certificate:
            raise InputError("A listener needs a certificate of its own for TLS. Give {--tls-cert} and {--tls-key}.")
        try:
            purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
            context = ssl.create_default_context(purpose, cafile=self.authority)
            context.verify_mode = ssl.CERT_REQUIRED
            # Strict mode rejects a CA without a key-usage extension, which `openssl req -x509` omits. Signatures,
            # validity, the CA flag and the host name are still verified, as by `openssl verify`.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            message = "The TLS files cannot be used ({error}). Give PEM files that exist."
            raise InputError(message, error=error) from error
        return context


def validate_ae_title(title: str) -> str:
    """Return `title` without its padding, or raise InputError."""
    if not (re.fullmatch(AE_TITLE_PATTERN, title) and title.strip()):
        raise InputError("'{title}' is not an AE title. Give 1 to 16 ASCII characters.", title=title)
    return title.strip()
