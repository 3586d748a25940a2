"""The built-in audits. Each name is a rule, and a section of `audits` in a study file."""

from probeworks.common.plugins import resolve
lazy from probeworks.audits.audit import Audit

ALWAYS = {"leakage": "probeworks.audits.leakage:Leakage"}  # without it, `readable` could pass on a leak
AUDITS = {
    "obfuscation": "probeworks.audits.obfuscation:Obfuscation",
    "causal": "probeworks.audits.causal:Causal",
    "stream": "probeworks.audits.stream:Stream",
}


def built_in_audits() -> dict[str, type[Audit]]:
    return {name: resolve(use) for name, use in (ALWAYS | AUDITS).items()}
