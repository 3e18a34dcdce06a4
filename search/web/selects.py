"""The API's routes that read and edit the lists of selects, which `search/export/selects.py` keeps."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...base.errors import UserError
from ..export.selects import Select, SelectList, SelectLists
from ..library import Library
from .queues import Queues
from .schemas import CheckedSelect, EditsRequest, ListRequest, SelectsAnswer, json_response


def routes(library: Library, queues: Queues) -> APIRouter:
    router = APIRouter()
    lists = SelectLists(library.home)

    def answer(select_list: SelectList) -> Response:
        all_lists, _ = lists.read_all()
        selects = [_checked(library, select) for select in select_list.selects]
        return json_response(SelectsAnswer(selects, [other.name for other in all_lists]))

    @router.get("/selects", response_model=SelectsAnswer)
    async def read_selects(request: Request, asked: Annotated[ListRequest, Query()]) -> Response:
        """The selects of one list, in order."""
        return await queues.others.run(request, lambda: answer(lists.read(asked.list)))

    @router.patch("/selects", response_model=SelectsAnswer)
    async def edit_selects(request: Request, asked: Annotated[ListRequest, Query()], body: EditsRequest) -> Response:
        """Add, trim, move and remove selects. The answer is the list as it is then."""
        return await queues.others.run(request, lambda: answer(lists.edit(asked.list, body.edits)))

    return router


def _checked(library: Library, select: Select) -> CheckedSelect:
    """With the path that its video has now, or with the reason why there is none."""
    checked = CheckedSelect(**dict(select))
    try:
        cut = library.cut(select.video_id, select.start_s, select.end_s, select.name, select.video)
    except UserError as error:
        checked.problem = str(error)
    else:
        checked.video = cut.video
        checked.duration_s = cut.duration_s
    return checked
