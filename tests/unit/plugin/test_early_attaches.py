"""When an early attach's answer may stand for the runtime's call."""

from types import SimpleNamespace

import pytest

from nicbus.bus.claim_messages import Attach, Attachments
from nicbus.bus.messages import Code, Ref, Refused
from nicbus_plugin.effects.early_attaches import EarlyAttaches
from tests.support.lifecycle import CLAIM, SANDBOX, attachment

REQUEST, ATTACHED = Attach(SANDBOX, (CLAIM,)), Attachments((attachment(),))
OTHER_CLAIM = Ref("default", "other", "other-uid")


async def begun(answer=ATTACHED, meanwhile=lambda _early: None):
    async def request(*_):
        meanwhile(early)
        if isinstance(answer, Refused):
            raise answer
        return answer

    early = EarlyAttaches(SimpleNamespace(request=request))
    await early.begin(REQUEST)
    return early


async def test_a_success_is_given_once_and_only_for_the_same_request():
    early = await begun()
    early.forget(OTHER_CLAIM)
    assert (early.take(REQUEST), early.take(REQUEST)) == (ATTACHED, None)
    assert (await begun()).take(Attach(SANDBOX, (CLAIM, OTHER_CLAIM))) is None


@pytest.mark.parametrize("answer", [Attachments(()), Refused(Code.UNREACHABLE, "no answer")])
async def test_anything_but_a_success_has_netagent_asked_again(answer):
    assert (await begun(answer)).take(REQUEST) is None


@pytest.mark.parametrize("drop", [lambda early: early.forget(CLAIM), EarlyAttaches.forget_all])
async def test_news_of_the_claim_drops_the_answer_even_before_it_has_come(drop):
    assert (await begun(meanwhile=drop)).take(REQUEST) is None
    drop(early := await begun())
    assert early.take(REQUEST) is None
