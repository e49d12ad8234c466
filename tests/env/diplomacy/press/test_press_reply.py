"""Reading replies: what is a message, and what never is."""

import pytest

from ragen.env.diplomacy.press.messages import MAX_BLOCKS, one_line, read_reply
from tests.env.diplomacy.press.talks import message, negotiation

HELLO = message("ITALY", "hello")
SECRET = message("ALL", "secret")


def sent(reply):
    drafts = read_reply(reply).drafts
    return drafts and [(draft.attributes.get("to"), draft.text) for draft in drafts]


def test_a_whole_reply():
    reply = read_reply(f"<analysis>a</analysis>\n<goals>b</goals>\n{negotiation(HELLO, SECRET)}<diary>c</diary>")
    assert reply.drafts == [
        ({"to": "ITALY", "type": "PROPOSAL"}, "hello"),
        ({"to": "ALL", "type": "PROPOSAL"}, "secret"),
    ]
    assert (reply.goals, reply.diary) == ("b", "c")


def test_case_quotes_and_the_order_of_attributes_are_free():
    reply = "<Negotiation><MESSAGE order='a par  h' Type = 'promise' to='italy'/>" + HELLO + "</Negotiation>"
    first, second = read_reply(reply).drafts
    assert first == ({"order": "A PAR H", "type": "PROMISE", "to": "ITALY"}, "")
    assert second.text == "hello"


@pytest.mark.parametrize("name", ["analysis", "goals", "diary", "think", "thinking", "memory"])
@pytest.mark.parametrize(
    "layout",
    [
        "<{0}><negotiation>{1}</negotiation></{0}><negotiation>{2}</negotiation>",
        "<negotiation>{2}</negotiation><{0}><negotiation>{1}</negotiation></{0}>",
        "<negotiation><{0}>{1}</{0}>{2}</negotiation>",
        "<negotiation>{1}</negotiation></{0}><negotiation>{2}</negotiation>",
        "<{0}></ANALYSIS></message><negotiation>{1}</negotiation></{0}><negotiation>{2}</negotiation>",
        '<negotiation><message to="ITALY">hello<{0}>{1}{1}</{0}></negotiation>',
    ],
)
def test_private_text_is_never_a_message(name, layout):
    assert sent(layout.format(name, SECRET, HELLO)) == [("ITALY", "hello")]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        SECRET,
        f"<negotiation>{SECRET}",
        f"<diary>{negotiation(SECRET)}",
        f"<diary {negotiation(SECRET)}",
        f"<diary></goals>{negotiation(SECRET)}",
        f"{negotiation(SECRET)}</think>",
        f"{negotiation(SECRET)}<diary></think>",
        f"{negotiation(SECRET)}<negotiation>",
        f"{negotiation(SECRET)}<message></diary></message>",
        f"{negotiation(SECRET)}{'</message>' * MAX_BLOCKS}</think>",
        negotiation('<message to="ALL">secret'),
    ],
)
def test_what_is_unclosed_or_out_of_place_sends_nothing(reply):
    assert sent(reply) is None


@pytest.mark.parametrize("rest", ['<message to="RUSSIA">secret', '< mesage to="RUSSIA">secret', "<diary>secret"])
def test_a_message_ends_at_any_tag_in_it(rest):
    assert sent(negotiation(message("ITALY", f"1 < 2 {rest}"), HELLO)) == [("ITALY", "1 < 2 "), ("ITALY", "hello")]


@pytest.mark.parametrize("attributes", ['to="ITALY" to="ALL"', 'not-to="ALL"', "to=ALL"])
def test_a_doubtful_address_is_none(attributes):
    assert sent(negotiation(f"<message {attributes}>secret</message>")) == [(None, "secret")]


@pytest.mark.parametrize("piece", ["<", "< ", " ", "<message ", ' to="', "<diary>", "<message><diary></message>"])
def test_floods_are_read_without_hanging(piece):
    flood = piece * (300_000 // len(piece))
    for reply in (flood, negotiation(f"<message {flood}></message>"), negotiation(message("ITALY", flood))):
        assert len(sent(reply) or ()) <= 1


def test_text_becomes_one_printable_line_within_its_cap():
    assert one_line("\n a\r\nb\u2028c\x1b\u202e\ud800d é ", max_tokens=10) == "a b c d é"
    assert one_line("x" * 100, max_tokens=2) == "x" * 12
    assert one_line("x", max_tokens=0) == ""
