// Keys, column names and client names come from outside. They reach the page as text nodes only.
"use strict";

const REFRESH_MS = 1000;
const FATES = { p: "prefetched", c: "consumed", w: "wasted", m: "missed" };
const GIVEN = ["hint", "warm"]; // Kinds of scan that are told their columns.
// A map with more columns than this shows only those that the scan has touched.
const MAX_PLAIN_COLUMNS = 32;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  while (Math.abs(bytes) >= 1000 && units.length > 1) {
    bytes /= 1024;
    units.shift();
  }
  return `${Number(bytes.toPrecision(3))} ${units[0]}`;
}

const count = (number) => number.toLocaleString("en");
const percent = (ratio) => (ratio === null ? "–" : `${Math.round(ratio * 100)}%`);
const quiet = (text) => element("p", { className: "quiet" }, text);

function tile(name, value, note, ratio) {
  const node = element("div", { className: "tile" }, quiet(name), element("strong", {}, value));
  if (ratio !== undefined) {
    const filled = element("div", {});
    filled.style.width = `${Math.min(ratio ?? 0, 1) * 100}%`;
    node.append(element("div", { className: "bar" }, filled));
  }
  node.append(quiet(note));
  return node;
}

function tier(name, { used_bytes: used, limit_bytes: limit }, whenOff) {
  return limit ? tile(name, size(used), `of ${size(limit)}`, used / limit) : tile(name, "off", whenOff);
}

function tiles({ requests, sent_bytes: sent, hit_rate: rate, origin, saved, memory, disk, prefetch }) {
  const reads = requests.hit + requests.miss;
  const allSent = sent.ram + sent.disk + sent.origin;
  return [
    tile("Hit rate, by request", percent(rate.requests), `${count(requests.hit)} of ${count(reads)} reads`, rate.requests),
    tile("Hit rate, by byte", percent(rate.bytes), `${size(sent.ram)} RAM, ${size(sent.disk)} disk`, rate.bytes),
    prefetch.enabled
      ? tile("Prefetch coverage", percent(prefetch.coverage),
          `${size(prefetch.held_bytes)} ahead, ${size(prefetch.wasted_bytes)} wasted`, prefetch.coverage)
      : tile("Prefetch", "off", "started with --no-prefetch"),
    tier("Memory", memory, ""),
    tile("Origin requests saved", count(saved.requests), `${count(reads)} asked, ${count(origin.requests)} sent on`),
    tile("Origin bytes saved", size(saved.bytes), `${size(allSent)} out, ${size(origin.bytes)} in`),
    tile("Origin errors", count(origin.errors), `${count(origin.retries)} retries`),
    tier("Disk", disk, "set --disk-dir to add it"),
  ];
}

// Row groups run left to right under their file's name, with one line for each column.
function map({ columns, rows }, learned) {
  const files = [];
  for (const row of rows) {
    if (files.at(-1)?.key === row.key) files.at(-1).span += 1;
    else files.push({ key: row.key, span: 1 });
  }
  const names = files.map(({ key, span }) =>
    element("th", { colSpan: span, title: key, scope: "colgroup" }, span > 2 ? key.split("/").at(-1) : ""));
  const lines = columns.flatMap((column, index) => {
    const fates = rows.map((row) => (row.cells[index] in FATES ? row.cells[index] : "u"));
    if (columns.length > MAX_PLAIN_COLUMNS && fates.every((fate) => fate === "u")) return [];
    const cells = rows.map((row, at) => element("td", {
      className: fates[at],
      title: `${row.key}, row group ${row.row_group}, ${column}: ${FATES[fates[at]] ?? "untouched"}`,
    }));
    const className = learned.includes(column) ? "learned" : "";
    return element("tr", {}, element("th", { className, title: column, scope: "row" }, column), ...cells);
  });
  const hidden = columns.length - lines.length;
  const head = element("thead", {}, element("tr", {}, element("td", {}), ...names));
  return element("div", { className: "map" },
    element("table", {}, head, element("tbody", {}, ...lines)),
    quiet(`${count(rows.length)} row groups, left to right${hidden ? `; ${count(hidden)} untouched columns hidden` : ""}`));
}

function scan(live) {
  const amounts = ["fetched", "consumed", "wasted", "held", "window"].map((name) => `${name} ${size(live[`${name}_bytes`])}`);
  const node = element("article", { className: "scan" },
    element("h3", {}, live.table),
    quiet([live.client || "unknown client", live.kind, ...amounts].join(" · ")));
  if (live.columns.length) {
    node.append(element("p", {}, GIVEN.includes(live.kind) ? "Given columns" : "Learned columns", ...live.columns.map((column) => element("code", {}, column))));
  }
  if (live.map?.rows.length) node.append(map(live.map, live.columns));
  return node;
}

function show(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

// Redraws only on a change, so that tooltips and selections last.
async function refresh(shown) {
  const state = document.getElementById("state");
  try {
    // Without any user name and password in the page's own address, which fetch would refuse.
    const response = await fetch(new URL("v1/status", location.origin + location.pathname));
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const text = await response.text();
    const status = JSON.parse(text);
    state.textContent = state.className = status.ready ? "ready" : "not ready";
    if (text !== shown) {
      shown = text;
      show("upstream", `in front of ${status.upstream}`);
      show("tiles", ...tiles(status));
      show("backoff", ...status.prefetch.backoff.map((reason) => element("p", {}, reason)));
      show("scans", ...(status.scans.length ? status.scans.map(scan) : [quiet("No scan is running. Start a query.")]));
    }
  } catch (error) {
    state.className = "";
    state.textContent = `no answer (${error.message}); the figures are the last seen`;
  }
  setTimeout(refresh, REFRESH_MS, shown);
}

refresh();
