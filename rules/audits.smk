AUDIT_RULES = {name: name if name in AUDITS else f"audit_{name}" for name in study.audit_names}


rule leakage:
    """Is the split sound? Every study asks."""
    input:
        **PROBE,
    output:
        result=MODEL / "leakage.json",
    log:
        MODEL_LOGS / "leakage.log",
    conda:
        "../environment.yml"
    resources:
        **requests_for("leakage", runs_model=False),
    params:
        job=slice_for("leakage", *PROBE_SETTINGS, "audits.coin_flips"),
    script:
        "../scripts/leakage.py"


# A rule for each of obfuscation, causal, stream and the study's own audits.
for audit, rule_name in AUDIT_RULES.items():

    rule:
        name:
            rule_name
        input:
            **PROBE,
        output:
            result=MODEL / f"{rule_name}.json",
        log:
            MODEL_LOGS / f"{rule_name}.log",
        priority: 3 if study.audits.audit(audit).rows_passed() > 100 else 0
        conda:
            "../environment.yml"
        threads: LONG
        resources:
            **requests_for(audit),
        params:
            job=slice_for(
                "audit",
                *[*PROBE_SETTINGS, f"audits.{audit if audit in AUDITS else 'extra'}"],
                modules=[type(study.audits.audit(audit)).__module__],
                audit=audit,
            ),
        script:
            "../scripts/audit.py"
