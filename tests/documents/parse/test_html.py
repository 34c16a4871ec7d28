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
        ("", 'style="color:transparent"'),
        ("", 'style="font-size:1px"'),
        ("", 'style="transform:scale(0)"'),
        ("", 'style="content-visibility:hidden"'),
        ("", 'style="clip-path:inset(50%)"'),
        ("", 'style="height:0;overflow-y:hidden"'),
        (".old, .x {display: none}", 'class="a old"'),
        ("div > #old {display: none} p {display: block}", 'id="old"'),
        (":root {--old: none} .old {display: var(--old)}", 'class="old"'),
        ("", 'style="display: var(--unset, none)"'),
        ("div, nav {color: red; .old {display: none}}", 'class="old"'),
        ("p {&.old {display: none}}", 'class="old"'),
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
        "<style>nav {p {display: none}} p {display: var(--elsewhere)}</style><p>Shown",
        '<p style="background: linear-gradient(red, blue); background-clip: text; color: transparent">Shown',
        '<style>p::after {content: "Tip"; display: none} p::before {content: "\\f101"}</style><p>Shown',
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
        ('10<b style="vertical-align: super">6</b>', "10<sup>6</sup>"),
        ('$19<span style="vertical-align: top; font-size: 60%">99</span>', "$19<sup>99</sup>"),
        ('10<span style="font-variant-position: super">6</span>', "10<sup>6</sup>"),
        ("<code><del>9</del> 2<sup>8</sup></code>", "`~~9~~ 2<sup>8</sup>`"),
        ('<style>p::before {content: "☐ "} .on:before {content: "☒ "}</style><p>Yes<p class=on>No', "☐ Yes ☒ No"),
        ('<style>p::before {content: "-"} p::after {content: " EUR"}</style><p>40', "-40 EUR"),
        ('<ol style="list-style: lower-roman inside"><li>Rent</ol>', "- i. Rent"),
        ("<table><thead><tr><th>n<tfoot><tr><td>3<tbody><tr><td>1</table>", "| n | | --- | | 1 | | 3 |"),
        ('<svg viewBox="0 0 600 400"><rect/><rect/></svg>Sales', "[Not read: drawing] Sales"),
        ('<svg viewBox="0 0 512 512"><rect/><rect/></svg>Sales', "Sales"),
        ("<math><menclose notation=updiagonalstrike><mn>8</mn></menclose></math>", "~~8~~"),
        ("H<sub>2</sub>O, 101<sub>2</sub>", "H2O, 101<sub>2</sub>"),
        ("<math><mn>2</mn><mfrac><mn>1</mn><mrow><mi>n</mi><mo>+</mo><mn>1</mn></mrow></mfrac></math>", "2 1/(n+1)"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup></math>", "10^6"),
        ("<math><mn>2</mn><mrow><mfrac><mn>1</mn><mn>2</mn></mfrac><mo>+</mo><mi>y</mi></mrow></math>", "2 1/2+y"),
        ("<math><mfrac><mrow><mrow><mn>1</mn></mrow><mo>+</mo><mi>y</mi></mrow><mn>2</mn></mfrac></math>", "(1+y)/2"),
        ('Room 1<span style="display: block">250</span>beds', "Room 1 250 beds"),
        ('<div style="display: flex"><span>12</span><span><span>3</span><span>4</span></span></div>', "12 34"),
        ("<details><summary>Floor 2</summary>40 beds</details>", "Floor 2 40 beds"),
        ("Done<progress value=3 max=10></progress>", "Done 3 of 10"),
        ("<ol type=a start=4><li>Rent<li value=9><p>Rates</ol>", "- d. Rent - i. Rates"),
        ("<ol reversed><li>Second<li>First</ol>", "- 2. Second - 1. First"),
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


def test_a_table_of_data_keeps_its_columns_around_an_inner_table_and_one_for_layout_does_not():
    inner = "<table><tr><td>Day<td>4<tr><td>Night<td>6</table>"
    data = f"<table><tr><td>Site<td>Rates<td>Beds<tr><td>North<td>{inner}<td>12</table>"
    assert text_of(data) == "| Site | Rates | Beds | | --- | --- | --- | | North | Day , 4 ; Night , 6 | 12 |"
    assert text_of(f"<table><tr><td>Menu<td>{data}</table>") == f"Menu {text_of(data)}"
