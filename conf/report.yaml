# Compare the runs in a directory: report.html, results.csv, and tables and figures under report/.
#
# examples:
#   chimpbench report input=runs/ablation
#   chimpbench report input=runs/ablation resample=camera by=[site,sex] baseline=audio
input: ???       # the out= of train, train -m, evaluate or demo, or a directory of such runs
metric: null     # any in metrics.json, such as ap_no_collar or f1; by default each evaluator's main one
resample: file   # intervals resample whole recordings, or whole groups of a column such as camera or day
by: []           # columns of recordings.csv or tracks.csv to break the metric down by
baseline: null   # a variant, as the report names it, to compare all others with
