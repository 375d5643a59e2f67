"""An association server that no idle connection can block."""

from __future__ import annotations

import logging
import selectors
import ssl
from socketserver import TCPServer
from typing import Any

from pynetdicom.transport import ThreadedAssociationServer

IDLE_TIMEOUT_S = 60.0
log = logging.getLogger("econib")


class NonBlockingServer(ThreadedAssociationServer):
    """Waits for a connection's TLS handshake and first byte in that connection's own thread.

    pynetdicom does the handshake in its accept loop, and counts a silent connection against `maximum_associations`.
    """

    daemon_threads = True
    request_queue_size = 64

    def get_request(self) -> Any:
        """Return the next connection and its address, before any TLS handshake."""
        return TCPServer.get_request(self)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """Start an association once the caller has sent something; close the connection if it never does."""
        try:
            request.settimeout(IDLE_TIMEOUT_S)
            if self.ssl_context:
                request = self.ssl_context.wrap_socket(request, server_side=True)
            with selectors.DefaultSelector() as selector:
                selector.register(request, selectors.EVENT_READ)
                if not selector.select(IDLE_TIMEOUT_S):
                    raise TimeoutError
        except OSError as error:
            if isinstance(error, ssl.SSLError):
                log.warning("The TLS handshake with %s failed: %s.", client_address[0], error.reason)
            request.close()
        else:
            super().process_request_thread(request, client_address)

    def shutdown(self) -> None:
        """Stop accepting connections, and abort the open associations."""
        TCPServer.shutdown(self)
        self.server_close()
        self.ae.shutdown()
