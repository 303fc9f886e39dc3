import asyncio

from tests.cli.scanning import put_table, scan
from tests.server.browser import browser

FOLDER = "<img src=x onerror=document.title=1>&amp;"
COLUMN = "<b id=bold>'\"</b><script>document.title=2</script>"


async def test_the_page_shows_a_real_scan_with_its_names_as_text(serve, origin, tmp_path):
    put_table(origin, "lake", FOLDER, ("a", COLUMN, "c", "d"))
    sidecar = serve(origin.url, "--scan-idle-timeout", "10m", "--admin-token", "sesame")
    async with browser(tmp_path) as page:
        await page.open(sidecar.admin_url.replace("//", "//anyone:sesame@"))
        await page.until("document.body?.innerText.includes('No scan is running')")

        for _ in range(2):  # Whether or not the parser was up for the first.
            await asyncio.to_thread(scan, sidecar.url, f"lake/{FOLDER}", COLUMN)
        hits, misses = (int(sidecar.metric("requests_total", served=how)) for how in ("hit", "miss"))
        await page.until(f"document.body.innerText.includes('{hits} of {hits + misses} reads')")
        await page.until("document.querySelector('td.c')")

        assert FOLDER in await page.evaluate("document.querySelector('h3').textContent")
        assert await page.evaluate(
            "[...document.querySelectorAll('.scan code')].map(e => e.textContent)"
        ) == [COLUMN]
        consumed = await page.evaluate("[...document.querySelectorAll('td.c')].map(e => e.title)")
        assert any(FOLDER in title and title.endswith(f"{COLUMN}: consumed") for title in consumed)
        assert (
            await page.evaluate("getComputedStyle(document.querySelector('td.c')).backgroundColor")
            == "rgb(0, 158, 115)"
        )
        assert await page.evaluate("document.body.querySelectorAll('img, b, script').length") == 0
        assert await page.evaluate("document.title") == "Outrider"
        hosts = await page.evaluate(
            "performance.getEntriesByType('resource').map(e => new URL(e.name).origin)"
        )
        assert set(hosts) == {sidecar.admin_url}

        sidecar.process.stop()
        await page.until("document.getElementById('state').textContent.startsWith('no answer')")
