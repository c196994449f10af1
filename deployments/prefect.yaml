# Deployments for a process work pool named "labelwise"; README.md beside this file has the steps.
name: labelwise

# The flows come from the labelwise package installed on the worker, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  work_pool: &work_pool
    name: labelwise
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  # No concurrency limit: the study's own lock keeps runs apart, and is free the moment one dies.
  - name: scheduled-study
    entrypoint: labelwise.flows.study.study_flow
    parameters:
      study: "{{ $LABELWISE_STUDY }}"
    schedules:
      - interval: 900
    work_pool: *work_pool

  - name: score-pool
    entrypoint: labelwise.flows.scoring.scoring_flow
    work_pool: *work_pool
