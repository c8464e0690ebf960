"""Interval coverage and the false positive rate of comparisons, on simulated models. See README.md."""

from tests.helpers.simulation import compute_true_ap, measure_error_rates

TRIAL_COUNT = 300
# The numbers of recordings and seeds, the model's separation, and its standard deviation between seeds.
CASES = [(6, 3, 2.0, 0.15), (12, 3, 2.0, 0.15), (12, 5, 3.5, 0.15), (30, 2, 2.0, 0.15), (100, 2, 2.0, 0.3)]
RATE_NAMES = ("coverage", "difference_coverage", "false_positive_rate")

if __name__ == "__main__":
    print(
        "| Recordings | Seeds | True AP | Seeds' SD | Score covered | Difference covered | False positives |"
    )
    print("|--:" * 7 + "|")
    for recording_count, seed_count, separation, seed_std in CASES:
        rates = measure_error_rates(recording_count, seed_count, TRIAL_COUNT, separation, seed_std)
        true_ap = compute_true_ap(separation, seed_std)
        ap_std = (compute_true_ap(separation + seed_std, 0) - compute_true_ap(separation - seed_std, 0)) / 2
        percentages = [f"{rates[name]:.1%} |" for name in RATE_NAMES]
        print(f"| {recording_count} | {seed_count} | {true_ap:.2f} | {ap_std:.3f} |", *percentages)
