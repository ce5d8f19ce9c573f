artifact_location: file:///work/wt/kept/mlruns/0
creation_time: 1798579589092
experiment_id: '0'
last_update_time: 1798579589092
lifecycle_stage: active
name: Default
