"""Which studies show a certificate, in the report and on the dashboard."""

from collections.abc import Sequence

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.study.folder import Round
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import Status


def shown_certificate(status: Status, rounds: Sequence[Round]) -> tuple[Certificate, str] | None:
    """The certificate and its meaning, if a guarantee holds or the user asked for one."""
    certificate = next((each.certificate for each in reversed(rounds) if each.certificate), None)
    statement = certificate.statement if certificate else ""
    if status.model and not status.labels.pending:
        certificate, statement = status.model.certificate, status.model.guarantee
    if certificate and status.speaks_of(certificate):
        return certificate, statement
    return None


def certificate_rows(certificate: Certificate, status: Status) -> list[tuple[str, str]]:
    """Its figures by name, less those that its sampler does not have."""
    basis = (status.model and status.model.basis) or {}
    figures = {
        "Labels": certificate.labels,
        "Dimension p": certificate.dimension,
        "Draws": certificate.draws,
        "γ": certificate.gamma,
        "Σβ": certificate.sum_beta,
        "max βK": certificate.max_beta_k,
        "Condition number K": basis.get("condition_number"),
        "Bound at the lower barrier": certificate.worst_case_bound,
    }
    spans = {"Spectrum": certificate.spectrum, "Barriers": certificate.barriers}
    bound = "none" if certificate.bound is None else figure(certificate.bound)
    return [
        ("Sampler", certificate.sampler),
        *((name, " to ".join(map(figure, ends))) for name, ends in spans.items() if ends),
        *((name, figure(value)) for name, value in figures.items() if value is not None),
        ("Bound on the excess error", bound),
        ("The paper's Definition C.4", "holds" if certificate.definition_c4 else "does not hold"),
    ]
