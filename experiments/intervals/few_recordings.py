"""The coverage of intervals on test sets with few positive recordings. See README.md."""

from tests.helpers.small_test_sets import SCENARIOS, measure_coverage

TRIAL_COUNT = 200
POSITIVE_COUNTS = (2, 4, 8, 30)

if __name__ == "__main__":
    print(
        "| Scenario | Positive recordings | True AP | AP covered | Its width | Lowest score coverage "
        "| Lowest difference coverage | Highest wrong-sign rate |"
    )
    print("|---" + "|--:" * 7 + "|")
    for positive_count in POSITIVE_COUNTS:
        for scenario in SCENARIOS:
            table = measure_coverage(scenario, positive_count, TRIAL_COUNT)
            ap = table.loc["ap", 0]
            print(
                f"| {scenario} | {positive_count} | {ap['true_score']:.2f} | {ap['coverage']:.1%} "
                f"| {ap['width']:.2f} | {table['coverage'].min():.1%} "
                f"| {table['difference_coverage'].min():.1%} | {table['wrong_verdicts'].max():.1%} |",
                flush=True,
            )
