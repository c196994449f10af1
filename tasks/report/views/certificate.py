"""The guarantee, for a study that has one or asked for one."""

from contextlib import suppress

from labelwise.numerics.errors import LabelwiseError
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.tasks.report import plots
from labelwise.tasks.report.certified import certificate_rows, shown_certificate
from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.parts import Panel, Section, Table


def certificate_sections(evidence: Evidence) -> list[Section]:
    shown = shown_certificate(evidence.status, evidence.progress.rounds)
    if shown is None:
        return []
    certificate, statement = shown
    table = Table([], certificate_rows(certificate, evidence.status))
    caption = ""
    if certificate.bound is not None and not certificate.definition_c4:
        caption = "The bound does not need Definition C.4, which is a stricter test."
    panels = {
        "Spectrum": _spectrum(evidence, certificate),
        "Certificate": Panel(caption, table=table),
    }
    return [Section("The guarantee", panels, [statement])]


def _spectrum(evidence: Evidence, certificate: Certificate) -> Panel:
    low, high = certificate.spectrum
    caption = (
        f"How much of each direction the {certificate.labels:,} weighted rows carry, from "
        f"{low:.3g} to {high:.3g}; the pool itself gives 1."
    )
    if certificate.barriers is None:
        caption += f" The {certificate.sampler} sampler has no barriers."
    eigenvalues = None
    # The certificate itself has both ends, so the plot can do without the rest.
    with suppress(LabelwiseError, OSError):
        eigenvalues = evidence.eigenvalues(certificate)
    return Panel(caption, plots.spectrum((low, high), eigenvalues, certificate.barriers))
