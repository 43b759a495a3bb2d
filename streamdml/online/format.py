"""The format of a saved learner."""

from streamdml.base.storage import Format
from streamdml.online.migrations.version3 import with_witnesses
from streamdml.online.migrations.version4 import in_parts

FORMAT = Format("learner", 4, "saved learner", migrations={2: with_witnesses, 3: in_parts})
