"""The day on which a rollout's prompts were rendered. Some chat templates print it."""

import json
from datetime import date

from tokenwin.run.records import Rollout
from tokenwin.text.prompt_text import printed_day

# In the provenance, beside the settings: shards that began on different days have the same settings.
DAY = "template_date"
DAY_BY_PROBLEM = "template_date_by_problem"  # of joined shards, where it is not the run's


def day_of(record: Rollout) -> date | None:
    """What its prompts show, the student's first; else what its run recorded."""
    sent = (score.prompts[0].text for score in record.scores if score.prompts)
    if day := next(filter(None, map(printed_day, filter(None, sent))), None):
        return day
    provenance = json.loads(record.provenance)
    stored = (provenance.get(DAY_BY_PROBLEM) or {}).get(str(record.problem)) or provenance.get(DAY)
    return date.fromisoformat(stored) if stored else None
