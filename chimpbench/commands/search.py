"""`chimpbench search`."""

from chimpbench.commands.archive_job import PredictionResult
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.overrides import Override
from chimpbench.console import print_result, print_table
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.tasks.search import SearchConfig, find_query, search_index

IDENTITY_EXCLUDED_KEYS = ("input", "query", "negative", "device", "precision")
PRINTED_MATCH_COUNT = 10


def search(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> PredictionResult:
    """Rank stored embeddings by their similarity to examples. See `chimpbench search --help`."""
    config = load_config("search", SearchConfig, overrides, keywords, config_dir)
    index = EmbeddingIndex(config.input_path)
    query = find_query(config)
    fingerprints = {"fingerprint.the input": index.digest, "fingerprint.the query": query.compute_digest()}
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, config.input_path)
    run_directory.check_contents()
    study = search_index(config, index, query)
    with run_directory.write_results() as staging_directory:
        study.write_tables(staging_directory)
    best_matches = study.events.groupby("label").head(PRINTED_MATCH_COUNT)
    columns = ["label", "score", "file", "start", "end"]
    print_table(columns, best_matches[columns].itertuples(index=False))
    print_result(f"The {len(study.events):,} best of {index.row_count:,} windows are in {run_directory.path}")
    return PredictionResult(run_directory.path, {})
