# Optuna's TPE search for the best validation score, over a,b or range(1,5) or interval(0,1) overrides.
n_trials: 20
n_startup_trials: 6  # drawn at random
n_jobs: 1            # trials handed to the launcher at a time
seed: 0
params: null         # overrides to sweep, for an experiment file
