"""A web page as a browser shows it."""

import pytest

from fanfold.documents.parse import parse


def text_of(page):
    return " ".join(parse("html", page.encode())["text"].split())


@pytest.mark.parametrize(
    ("sheet", "attributes"),
    [
        ("", 'style="DISPLAY : none !important"'),
        ("", 'style="visibility:hidden"'),
        ("", 'style="opacity:0"'),
        ("", 'style="font-size:0px"'),
        ("", 'style="max-height:0;overflow:hidden"'),
        ("", 'style="position:absolute;left:-9999px"'),
        ("", 'style="color:#FFF"'),
        (".old, .x {display: none}", 'class="a old"'),
        ("div > #old {display: none} p {display: block}", 'id="old"'),
        ("[data-old] {display: none !important}", 'data-old style="display:block"'),
        ("@media screen and (min-width: 40em) {.old {display: none}}", 'class="old"'),
    ],
)
def test_hidden_text_is_left_out(sheet, attributes):
    assert text_of(f"<style>{sheet}</style><div>Shipped.<p {attributes}>Lost <b>twice</b>.</p></div>") == "Shipped."


@pytest.mark.parametrize(
    "page",
    [
        '<style>.tab {display: none} .tab.open {display: block}</style><p class="tab open">Shown',
        '<style>p {display: none}</style><p style="display: block">Shown',
        "<style>@media print {p {display: none}} @media (max-width: 600px) {p {display: none}}</style><p>Shown",
        "<style>p::before, p:hover, p:unheard-of, ?? {display: none}</style><p>Shown",
        '<div style="font-size: 0"><p style="font-size: 14px">Shown',
        '<div style="visibility: hidden"><p style="visibility: visible">Shown',
        '<div style="background: navy"><p style="color: white">Shown',
        '<div style="background: url(sea.jpg)"><p style="color: white">Shown',
        '<link rel="stylesheet" href="dark.css"><p style="color: white">Shown',
        '<style>@import "dark.css";</style><p style="color: white">Shown',
        '<p style="opacity: 0; animation: appear 1s forwards">Shown',
        '<body style="display: none"><p>Shown',
    ],
)
def test_text_that_only_seems_hidden_is_read(page):
    assert text_of(page) == "Shown"


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("<strike>9</strike> <del>8</del> 7", "~~9~~ ~~8~~ 7"),
        ('<style>.was {text-decoration: red line-through}</style><i class="was">9</i> 7', "*~~9~~* 7"),
        ('<s style="text-decoration-line: line-through">9</s> 7', "~~9~~ 7"),
        ('10<span style="vertical-align: super">6</span>', "10<sup>6</sup>"),
        ("H<sub>2</sub>O, 101<sub>2</sub>", "H2O, 101<sub>2</sub>"),
        ("<math><mn>2</mn><mfrac><mn>1</mn><mrow><mi>n</mi><mo>+</mo><mn>1</mn></mrow></mfrac></math>", "2 1/(n+1)"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup></math>", "10^6"),
        ("indem&shy;nity", "indemnity"),
        ("<input type=radio>Yes<label><input type=radio checked style='opacity:0'>No", "☐ Yes ☒ No"),
        ("<input type=checkbox hidden id=menu><label for=menu>≡</label> Home", "≡ Home"),
        ("<b role=checkbox aria-checked=true></b>Flood", "**☒** Flood"),
        ("Plan<select><option>Basic<option>Gold</select>", "Plan Basic"),
        ("<select multiple><option selected>Tea<option>Milk<option selected>Jam</select>", "Tea, Jam"),
        ("<textarea>Call me</textarea><input type=hidden value=x><input type=password value=y>", "Call me"),
    ],
)
def test_what_is_struck_raised_or_filled_in_reads_so(page, shown):
    assert text_of(page) == shown


def test_what_is_not_text_is_marked_and_icons_are_not():
    page = """Sales<img src=a.png><img src=b.gif width=1 height=1><img src=c.png alt=Map><iframe src=d></iframe>
    <canvas></canvas><svg><path d="M0 0"/></svg><svg><text>Q1</text></svg>\ue123"""
    assert [part["what"] for part in parse("html", page.encode())["unread"]] == [
        *("picture", "picture: Map", "embedded page", "drawing", "drawing", "glyphs with no meaning")
    ]


def test_addresses_are_dropped_where_they_would_crowd_out_the_words():
    link, write = '<a href="https://example.com/terms?from=menu">Terms</a> ', '<a href="mailto:a@example.com">Write</a>'
    assert text_of(link * 3 + write) == "Terms Terms Terms [Write](mailto:a@example.com)"
    assert text_of('<a href="https://example.com">Mill </a><a href="https://example.com">Lane</a>') == "Mill Lane"
    assert text_of(link + "The quay is closed. " * 30).startswith("[Terms](https://example.com/terms?from=menu) The")
