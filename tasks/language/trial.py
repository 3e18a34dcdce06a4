"""Tries the language server on one query, for `mamba-vmr doctor`. Nothing is stored."""

from ...base.errors import RowError, UserError
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.demand import Row
from ..engine.settings import Settings
from .connection import check_server, connect
from .prompts import load_prompts
from .server import Server
from .yes_or_no import chat_template, gives_logprobs

QUERY, EVENT = "a woman answers the phone, then leaves", "a woman answers the phone"
RELATED, UNRELATED = "Hello? Who is calling, please?", "These potatoes need more salt."


def try_server(settings: Settings, workspace: Workspace) -> str:
    """What was found, in a line. Raises `UserError` with the cause and the cure."""
    check_server(settings, workspace)
    server = Server(settings, workspace, load_prompts(settings.language.prompts))

    scoring = settings.language.scoring
    if scoring == "auto":
        lacks_logprobs = settings.language.url and gives_logprobs(settings.language, workspace) is False
        scoring = "generated" if lacks_logprobs else "logprobs"

    def ask(query: str) -> list[float]:
        server.narrate(query, [event.text for event in server.decompose(query)], [RELATED])
        return server.score([EVENT], [RELATED, UNRELATED], scoring)[0].tolist()

    try:
        (result,) = server.each(ask, [Row("", QUERY, QUERY)])
        pairs = "one pair a request, with a written score"
        if scoring == "logprobs":
            pairs = "many pairs a request" if chat_template(connect(settings, workspace)) else "one pair a request"
    finally:
        residents.release()
    if isinstance(result, RowError):
        raise UserError(f"{result.reason}: {result}")
    related, unrelated = result
    return f"a related line scores {related:.2f} and an unrelated one {unrelated:.2f}; {pairs}"
