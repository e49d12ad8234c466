"""Reads what a page shows, for the tests in Chromium."""

from urllib.parse import parse_qs

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def settle(page):
    """Wait until the page has been built, and every search on it has ended."""
    page.evaluate("new Promise(requestAnimationFrame)")  # by then a click on a link has begun to take effect
    page.wait_for_function(
        "() => document.querySelector('main[data-page]') && !document.querySelector('[aria-busy=true]')"
    )


def address_of(page):
    """The name of the page, and the last value of each parameter."""
    name, _, query = page.evaluate("location.hash").removeprefix("#/").partition("?")
    return name, {key: values[-1] for key, values in parse_qs(query).items()}


def listed(page):
    """The step and the line of every episode that the filters give."""
    settle(page)
    while (more := page.get_by_role("button", name="Show more")).is_visible():
        more.click()
        settle(page)
    links = page.locator("a.open").evaluate_all("links => links.map((link) => link.hash.split('?')[1])")
    return [(int(query["step"][0]), int(query["line"][0])) for query in map(parse_qs, links)]


def plotted(figure):
    """The steps of each named curve, once the chart has been drawn."""
    expect(figure.locator("canvas")).to_be_visible()
    curves = """({ uplot: { series, data } }) =>
        series.map(({ label, width }, at) => width === 2 && [label, data[0].filter((_, i) => data[at][i] != null)])"""
    return dict(filter(None, figure.locator(".plot").evaluate(curves)))


def point_on(figure, curve, step):
    """Where in the window a curve is drawn at a step. The chart is scrolled into view first."""
    expect(figure.locator("canvas")).to_be_visible()
    figure.scroll_into_view_if_needed()
    place = """({ uplot }, [curve, step]) => {
        const height = uplot.data[uplot.series.findIndex(({ label }) => label === curve)][uplot.data[0].indexOf(step)];
        const box = uplot.over.getBoundingClientRect();
        return [box.left + uplot.valToPos(step, "x"), box.top + uplot.valToPos(height, "y")];
    }"""
    return figure.locator(".plot").evaluate(place, [curve, step])
