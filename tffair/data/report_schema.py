"""The sections of `report.json`. Each method types its own sections in its package.

Rates are fractions, and an interval is its two ends. An entry that the data cannot support is left out, and
the reports of earlier releases lack some. `beyond_noise` means statistically significant.
"""

from typing import Any, Literal, NamedTuple, TypedDict

Interval = list[float]
OpenInterval = list[float | None]  # An end without a bound is None.
BY_THE_USER = "the user"  # A threshold's origin.
NestedReport = Any  # A `Report`. Over the recursive type, mypy takes exponential time.
BY_CLUSTERS = "neighbourhoods"  # As reports store it.


class Gap(TypedDict, total=False):
    """A group's rate against that of the other groups together.

    `share` is the group's weight among all the groups. For the gate, `ratio_bounds` is the ratio's interval
    with a lower end that is corrected for the number of comparisons.
    """

    difference: float
    difference_interval: Interval
    beyond_noise: bool
    ratio: float
    ratio_interval: OpenInterval
    share: float
    ratio_bounds: OpenInterval


class Rates(TypedDict, total=False):
    people: int
    fmr: float
    fmr_interval: Interval
    false_matches: int
    impostor_pairs: int
    fmr_gap: Gap
    fmr_largest_share: float  # Of the pairs, that one person takes part in.
    fnmr: float
    fnmr_interval: Interval
    false_non_matches: int
    genuine_pairs: int
    fnmr_gap: Gap
    fnmr_largest_share: float
    fnmr_with_refusals: float  # A genuine pair with a face that could not be used counts as rejected.
    # Only for searches.
    fpir: float
    fpir_interval: Interval
    false_positives: int
    non_mated_searches: int
    fpir_gap: Gap
    fnir: float
    fnir_interval: Interval
    false_negatives: int
    mated_searches: int
    fnir_gap: Gap
    # Only under blur and noise.
    accuracy: float
    accuracy_interval: Interval


class ErrorKind(NamedTuple):
    """The keys of `Rates` for one kind of error."""

    rate: Literal["fmr", "fnmr", "fpir", "fnir"]
    interval: Literal["fmr_interval", "fnmr_interval", "fpir_interval", "fnir_interval"]
    errors: Literal["false_matches", "false_non_matches", "false_positives", "false_negatives"]
    pairs: Literal["impostor_pairs", "genuine_pairs", "non_mated_searches", "mated_searches"]
    gap: Literal["fmr_gap", "fnmr_gap", "fpir_gap", "fnir_gap"]

    @property
    def attempts(self) -> str:
        """What the rate is a share of, in words."""
        return self.pairs.replace("non_", "non-").replace("_", " ")

    @property
    def largest_share(self) -> Literal["fmr_largest_share", "fnmr_largest_share"]:
        """Only pairs have it."""
        return "fmr_largest_share" if self.rate == "fmr" else "fnmr_largest_share"


FMR = ErrorKind("fmr", "fmr_interval", "false_matches", "impostor_pairs", "fmr_gap")
FNMR = ErrorKind("fnmr", "fnmr_interval", "false_non_matches", "genuine_pairs", "fnmr_gap")
FPIR = ErrorKind("fpir", "fpir_interval", "false_positives", "non_mated_searches", "fpir_gap")
FNIR = ErrorKind("fnir", "fnir_interval", "false_negatives", "mated_searches", "fnir_gap")
KINDS = (FMR, FNMR)
SEARCH_KINDS = (FPIR, FNIR)


class Inequality(TypedDict, total=False):
    inequity_rate: float
    inequity_rate_interval: Interval
    garbe: float
    garbe_interval: Interval
    fmr_max_over_geomean: float
    fmr_max_over_geomean_interval: Interval
    fnmr_max_over_geomean: float
    fnmr_max_over_geomean_interval: Interval
    fdr: float
    fdr_interval: Interval


class Extremes(TypedDict):
    """The class with the highest rate against that with the lowest. The ratio is None if the lowest is 0.

    The interval allows for the two having been picked from among all the classes.
    """

    worst: str
    best: str
    ratio: float | None
    ratio_interval: OpenInterval
    beyond_noise: bool


class AttributeRates(Inequality, total=False):
    """The rates within each class of one attribute, and how unequal they are."""

    groups: dict[str, Rates]
    within_groups: Rates  # All the classes' own pairs together.
    worst_against_best: dict[str, Extremes]  # By the name of a rate.


class Change(TypedDict):
    """A second system's figure less the first's, on the same pairs."""

    difference: float
    interval: Interval
    beyond_noise: bool


class SearchChange(Change):
    """Its probes are of so many `people`."""

    people: int


Measure = Literal["accuracy", "fnmr_at_equal_fmr", "fnmr", "fmr", "fnir", "fpir"]


class Changes(TypedDict, total=False):
    accuracy: Change
    fnmr_at_equal_fmr: Change
    fnmr: Change
    fmr: Change
    fnir: Change
    fpir: Change
    groups: dict[str, "Changes"]


class Shortfall(TypedDict, total=False):
    """How many `people` each small group had to set a threshold, and about how many each `needed`."""

    people: dict[str, int]
    needed: int
    extrapolated: bool  # The threshold lies past the highest score that such a group had.


class Threshold(TypedDict, total=False):
    """A pair matches at or above it, or by distance at or below it. One that the user gave has no target.

    With a `confidence`, it holds every group to its target. Without, it is the pooled threshold.
    """

    threshold: float
    target_fmr: float
    target_fpir: float
    confidence: float
    threshold_from: str
    too_few_people: Shortfall


class OperatingPoint(Threshold, Rates, AttributeRates, total=False):
    """The rates at one threshold: over all pairs, and by group."""

    scored: str
    printed_threshold: float  # Shorter, with the same decision on every scored pair.
    fmr_matrix: dict[str, dict[str, Rates]]
    crossings: dict[str, AttributeRates]  # Further attributes, and their intersections.
    age_gaps: dict[str, Rates]


class PostHocPoint(OperatingPoint, total=False):
    """A post-hoc baseline, with its `change` from the scores as they are."""

    shifts: dict[str, float]
    clusters: int
    change: Changes


class DegradedPoint(OperatingPoint, total=False):
    """The rates under one `level` of blur or noise."""

    level: float


class Accuracy(TypedDict, total=False):
    accuracy: float
    accuracy_interval: Interval
    count: int


class Spread(TypedDict, total=False):
    """Of the groups' accuracies."""

    average: float
    std: float
    std_interval: Interval
    std_ddof: int
    ser: float
    ser_interval: Interval


class PairAccuracy(Accuracy, Spread, total=False):
    folds: int
    thresholds: str  # Those that were tried: insightface's "grid", or the scores' own "ranks".
    groups: dict[str, Accuracy]


class Identification(TypedDict, total=False):
    """Rank-1 of one protocol. Leave-one-out also has the cross-age entries and the other two protocols."""

    rank1: float
    rank1_interval: Interval
    probes: int
    groups: dict[str, "Identification"]
    cross_age_rank1: float
    cross_age_rank1_interval: Interval
    cross_age_probes: int
    cross_age_groups: dict[str, "Identification"]
    distractors: int
    youngest_against_oldest: "Identification"
    among_distractors: "Identification"


class GalleryFacts(TypedDict):
    """With several `galleries`, the counts are their means. `groups` counts people."""

    chosen_by: str
    galleries: int
    entries: int
    people: int
    distractors: int
    groups: dict[str, int]


class SearchCurve(TypedDict, total=False):
    """The rates at each of the section's `thresholds`, and the FPIR for each of its `sizes`."""

    fpir: list[float]
    fnir: list[float]
    fpir_by_size: list[float]


class Searching(SearchCurve, total=False):
    """What surrounds the points of `open_set`. `rank1` is that of the mated searches, without a threshold.

    They are judged if they were `asked_for` by a target or by roles. Any setting of theirs has them `shown`.
    """

    gallery: GalleryFacts
    asked_for: bool
    shown: bool
    rank: int
    rank1: float
    at_pair_threshold: OperatingPoint
    thresholds: list[float]
    sizes: list[int]
    groups: dict[str, SearchCurve]
    notes: list[str]


class FoldRates(TypedDict):
    """Each fold has its own threshold for the target, as in IJB-A's tables."""

    target_fmr: float
    folds: int
    fnmr: float
    fnmr_std: float


class About(TypedDict, total=False):
    date: str
    tffair: str
    model_sha256: str
    discount_sha256: str
    data_sha256: str
    intended_use: str
    runtime: str


class Angles(TypedDict):
    within: float
    between: float
    people: int


class CentreSimilarity(TypedDict):
    similarity: float
    images: int
    people: int


class Histograms(TypedDict, total=False):
    genuine: list[float]
    impostor: list[float]


class Distributions(Histograms, total=False):
    range: list[float]
    groups: dict[str, Histograms]


class IntervalFacts(TypedDict):
    level: float
    allow_for_shared_people: bool


Outcome = Literal["met", "not_met", "too_little_data"]


class GateCheck(TypedDict, total=False):
    """One figure against its limit: a rate, or with `is_ratio` a class's rate over the other classes'.

    A ratio is None if only this class has errors.
    """

    is_ratio: bool
    measure: str
    attribute: str
    group: str
    threshold: float
    limit: float
    value: float | None
    interval: OpenInterval
    outcome: Outcome
    more_people: int


class GateFailure(TypedDict, total=False):
    threshold: float
    printed_threshold: float
    attribute: str
    group: str
    measure: Literal["fmr", "fnmr", "fpir", "fnir"]
    rate: float
    overall: float
    ratio: float | None


class GateResult(TypedDict, total=False):
    """It has `passed` if the `outcome`, which goes by the figures' intervals, is "met".

    `failures` are the measured ratios past the limit. `obstacles` say why something could not be judged.
    """

    passed: bool
    outcome: Outcome
    checks: list[GateCheck]
    failures: list[GateFailure]
    max_ratio: float
    strict: bool
    more_people: int
    obstacles: list[str]
    cautions: list[str]
    attributes: list[str]


class ImageCounts(TypedDict):
    images: int
    people: int
    without_group: int
    without_age: int


class ScoredData(TypedDict, total=False):
    """A report's `data` section. A source that names no images has `pairs` in place of their counts."""

    source: str
    synthetic: bool
    split: str
    images: int
    people: int
    without_group: int
    without_age: int
    pairs: int
    pair_list: str
    searched_people: int
    templates: int


class ModelFacts(TypedDict, total=False):
    """Our models have a `method`. Any other system has a `kind`."""

    name: str
    kind: str
    method: list[str]
    backbone: str
    mirror: str
    dimensions: int
    trained_on_synthetic: bool
    input: str
    input_mean: list[float]
    input_std: list[float]
    input_standardise: bool
    remedy: list[str]


class ComparedSystem(TypedDict, total=False):
    """A further system's own `report`, and its differences from the first system."""

    name: str
    operating_points: list[Changes]
    open_set: list[Changes]
    cross_age_rank1: SearchChange
    pairs: Changes
    report: NestedReport


class CandidateFigures(TypedDict, total=False):
    """A remedy in cross-validation, at a worst-group FMR equal to the target.

    `fnmr` is the classes' mean, and `standard_error` is that of its `worst_fnmr` less the original's. It
    `harms` if it raises a class's FNMR significantly. `ratio` is that of the FMRs.
    """

    parts: list[str]
    fnmr: float
    worst_fnmr: float
    standard_error: float
    ratio: float | None  # None if only one group has false matches.
    group_fmrs: dict[str, float]
    group_fnmrs: dict[str, float]
    harms: bool
    meets_limit: bool


Verdict = Literal["closed", "narrowed", "unproven", "remains", "no_gap", "opened", "widened", "no_groups"]


class GapOutcome(TypedDict, total=False):
    """What became of the gap in one error rate on the test people.

    `group` has the highest ratio. `change` tests whether that ratio moved, in the unit of a rate.
    A ratio is the highest of a group's rate over the others', or None if only one group has errors.
    `unjudged` groups have too few pairs to count. `more_people` would show which side of the limit it is on.
    """

    verdict: Verdict
    group: str
    ratio_before: float | None
    ratio_after: float | None
    change: Change
    unjudged: list[str]
    more_people: int


class Gaps(TypedDict, total=False):
    """The `verdict` is the least favourable of theirs."""

    verdict: Verdict
    fmr: GapOutcome
    fnmr: GapOutcome
    fpir: GapOutcome


class AtWorstFmr(TypedDict, total=False):
    """Each system at the threshold that gives its worst class exactly the target FMR on the test people.

    The classes are `by` "groups", "neighbourhoods" (clusters) or "everyone". `changes` and the worst rates
    are FNMRs. Only clusters have rates here at the served thresholds, since the audit has those of groups.
    """

    by: str
    target_fmr: float
    before: dict[str, Rates]
    after: dict[str, Rates]
    changes: dict[str, Change]
    worst_before: float
    worst_after: float
    worst_change: Change
    served_before: dict[str, Rates]
    served_after: dict[str, Rates]


class Lever(TypedDict, total=False):
    """The classes' rates as in `AtWorstFmr`, with the `lever` "enrol", "second_attempt" or "retake".

    `asked` is how often each class would be asked for another photograph. `served` has the rates at the
    run's own threshold for so many `photographs`, or among those that need no retake.
    """

    lever: str
    photographs: int
    share: float
    worst_fnmr: float
    groups: dict[str, Rates]
    asked: dict[str, float]
    served: dict[str, Rates]


class Suspect(TypedDict):
    """Some images of one `identity` match another person as that person's own do. The first are named."""

    identity: str
    looks_like: str
    image_count: int
    images: list[str]
    false_matches: int


class Suspects(TypedDict, total=False):
    """Among the `test` and the `fitting` people. The rest is as in `AtWorstFmr`, without their pairs."""

    test: list[Suspect]
    fitting: list[Suspect]
    worst_before: float
    worst_after: float
    served: dict[str, Rates]


class Reach(TypedDict):
    """The FMRs that can be chosen without fitting again, for so many enrolled `photographs`."""

    photographs: int
    lowest_fmr: float
    highest_fmr: float


class Retuning(TypedDict):
    """What `--effort=tune` found. The FNMRs are the worst class's as in `AtWorstFmr`, after a remedy."""

    kept: bool
    trained_on: ImageCounts
    judged_on: ImageCounts
    worst_without: float
    worst_with: float
    worst_change: Change
    harmed: list[str]


class Quantising(TypedDict):
    """What `--int8` found. The `changes` are of the served FNMR, by group and cluster and for everyone.

    It is not tried if some of those are `unjudged`, for lack of genuine pairs.
    """

    kept: bool
    changes: dict[str, Change]
    harmed: list[str]
    unjudged: list[str]


class PersonToLabel(TypedDict):
    """A person whose identity was only inferred has an empty one."""

    identity: str
    image: str


class Cluster(TypedDict, total=False):
    """A cluster of similar people, with its rates at the two systems' served thresholds.

    `is_far_above` says that its FMR is significantly above twice its limit. `groups` counts its labelled
    people, and `to_label` has its most typical ones.
    """

    before: Rates
    after: Rates
    fnmr_change: Change
    is_far_above: bool
    groups: dict[str, int]
    to_label: list[PersonToLabel]


class Condition(TypedDict):
    """The FMR within clusters when both faces share one condition, at the two systems' served thresholds."""

    before: Rates
    after: Rates


class Rejected(TypedDict):
    """The shares of pairs of one account's attempts that the earlier run and the new one reject."""

    before: float
    after: float


class Debiasing(TypedDict, total=False):
    """The first of the `candidates` is to do nothing. `operating_points` are after less before."""

    parts: list[str]
    group_use: str
    max_ratio: float
    fitted_on: ImageCounts
    folds: int
    repeats: int
    candidates: list[CandidateFigures]
    gap: Gaps
    operating_points: list[Changes]
    fitted_by: str  # "groups" or "neighbourhoods".
    cross_validated_parts: list[str]  # The part condition may have been added to these.
    levers: list[Lever]
    suspects: Suspects
    reach: list[Reach]
    open_set: list[Changes]
    tuning: Retuning
    int8: Quantising
    own_account: dict[str, Rejected]  # Of a run that was fitted again on a log.
    equal_security: AtWorstFmr  # Only with genuine pairs.
    has_test_people: bool
    clusters: dict[str, Cluster]
    conditions: dict[str, Condition]


class Tuning(TypedDict, total=False):
    """Of a run that started from a trained encoder. The changes are from the report's `before`."""

    epochs: int
    kept_epoch: int
    operating_points: list[Changes]
    open_set: list[Changes]
    cross_age_rank1: SearchChange


class FailureRate(TypedDict, total=False):
    images: int
    failed: int
    rate: float
    rate_interval: Interval
    gap: Gap
    reasons: dict[str, int]


class Failures(FailureRate, total=False):
    """The images whose faces could not be used."""

    groups: dict[str, FailureRate]


class Report(TypedDict, total=False):
    format: int
    about: About
    model: ModelFacts
    data: ScoredData
    metric: str
    weight: str
    duplicate_images: int
    pairs: PairAccuracy
    operating_points: list[OperatingPoint]
    all_pairs_points: list[OperatingPoint]
    do_not_deploy: list[str]
    intervals: IntervalFacts
    identification: Identification
    open_set: list[OperatingPoint]
    searching: Searching
    folds: list[FoldRates]
    enrolment: Failures  # In `prepare`, among all the data's images.
    refusals: Failures  # In this audit, among the scored images.
    note_codes: list[str]
    angles: dict[str, Angles]
    centre_by_age: dict[str, CentreSimilarity]
    post_hoc: dict[str, PostHocPoint]
    distributions: Distributions
    notes: list[str]
    known_groups: NestedReport
    robustness: dict[str, list[DegradedPoint]]
    comparisons: list[ComparedSystem]
    gate: GateResult
    training: ImageCounts
    conditions: dict[str, Condition]  # Of a trained run, without its discount and with it.
    debias: Debiasing
    tuning: Tuning
    before: NestedReport
