"""`econib send` and `listen`."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import ECONIBLib
from ECONIBLib.cli.console import show_table
from ECONIBLib.cli.options import add_options
from ECONIBLib.cli.study import ResultArgument
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import SETTING_SPECS, validate_options
from ECONIBLib.pacs.peers import DEFAULT_AE_TITLE, Peer, Tls

PEER_METAVAR = "AE_TITLE@HOST:PORT"
TitleOption = Annotated[str, typer.Option("--ae-title", help="ECONIB's own AE title.")]
TimeoutOption = Annotated[float, typer.Option(min=0.1, help="How long to wait for the PACS at each step.")]
AuthorityOption = Annotated[Path | None, typer.Option(help="Use TLS, and trust what this PEM certificate signs.")]
CertificateOption = Annotated[Path | None, typer.Option(help="ECONIB's own certificate, as PEM.")]
KeyOption = Annotated[Path | None, typer.Option(help="Its private key, as PEM.")]


def send(
    directory: ResultArgument,
    to: Annotated[str, typer.Option(metavar=PEER_METAVAR, help="The PACS.")],
    title: TitleOption = DEFAULT_AE_TITLE,
    timeout_s: TimeoutOption = 30,
    tls_ca: AuthorityOption = None,
    tls_cert: CertificateOption = None,
    tls_key: KeyOption = None,
) -> None:
    """Send a result's DICOM objects to a PACS. Exits with 1 unless all are stored."""
    tls = _create_tls(tls_ca, tls_cert, tls_key)
    deliveries = ECONIBLib.send(directory, to, title=title, timeout_s=timeout_s, tls=tls)
    rows = [[delivery.name, delivery.state, delivery.detail] for delivery in deliveries]
    show_table([["Object", "Outcome", "Detail"], *rows])
    if any(delivery.state != "stored" for delivery in deliveries):
        raise typer.Exit(1)


@add_options(SETTING_SPECS)
def listen(
    spool: Annotated[Path, typer.Argument(help="The directory that keeps the studies, their results and the queue.")],
    to: Annotated[str | None, typer.Option(metavar=PEER_METAVAR, help="The PACS that gets the results.")] = None,
    bind: Annotated[str, typer.Option(help="Any address but loopback needs --allow.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 11112,
    allow: Annotated[list[str] | None, typer.Option(metavar="AE_TITLE[@IP]", help="A caller; repeat it.")] = None,
    quiet_s: Annotated[float, typer.Option(min=0, help="A study is complete after this long with no image.")] = 60,
    retry_s: Annotated[float, typer.Option(min=0, help="The delay before what failed is retried.")] = 60,
    title: TitleOption = DEFAULT_AE_TITLE,
    timeout_s: TimeoutOption = 30,
    tls_ca: AuthorityOption = None,
    tls_cert: CertificateOption = None,
    tls_key: KeyOption = None,
    **options: Any,
) -> None:
    """Receive studies, analyse each when it is complete, and send the results back."""
    from ECONIBLib.pacs.service import Endpoint, run_service

    tls, settings = _create_tls(tls_ca, tls_cert, tls_key), validate_options(options, SETTING_SPECS)
    sender = partial(ECONIBLib.send, to=str(Peer.parse(to)), title=title, timeout_s=timeout_s, tls=tls) if to else None
    log, handler = logging.getLogger("econib"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)

    def print_address(bound_port: int) -> None:
        print(f"Listening as {title}@{bind}:{bound_port}", flush=True)

    run_service(spool, Endpoint(bind, port, title, allow or [], tls), sender, settings, quiet_s, retry_s, print_address)


def _create_tls(authority: Path | None, certificate: Path | None, key: Path | None) -> Tls | None:
    if (certificate or key) and not authority:
        raise InputError(
            "TLS verifies the other side too. Give {--tls-ca} with the authority that signed its certificate."
        )
    return Tls(authority, certificate, key) if authority else None
