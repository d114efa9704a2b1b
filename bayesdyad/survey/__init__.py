"""A conjoint or MaxDiff study: its questionnaire, and its results as tidy tables with intervals."""

from bayesdyad.survey.attributes import importance, part_worths
from bayesdyad.survey.maxdiff import maxdiff_scores
from bayesdyad.survey.quality import respondent_fit
from bayesdyad.survey.questionnaire import design
from bayesdyad.survey.random_effects import individuals, population
from bayesdyad.survey.sample_size import respondents_needed
from bayesdyad.survey.table_export import export, tables

__all__ = [
    "design",
    "export",
    "importance",
    "individuals",
    "maxdiff_scores",
    "part_worths",
    "population",
    "respondent_fit",
    "respondents_needed",
    "tables",
]
