"""What the public API returns. Each type is declared beside the code that fills it."""

from timeloom.analysis.calls.calls import Calls as Calls
from timeloom.analysis.diff.changes import Diff as Diff
from timeloom.analysis.parallel.imbalance import Imbalance as Imbalance
from timeloom.analysis.parallel.traffic import Messages as Messages
from timeloom.analysis.parallel.waits import Waits as Waits
from timeloom.formats.profiles.profile import Profile as Profile
