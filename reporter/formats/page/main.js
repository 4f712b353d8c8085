// This file assembles the page from its parts, and runs last. A job's report starts with a summary
// and a table of processes, and one process at a time is shown in detail below them.
function tiles(detail) {
  const tile = (label, text, name = "") => html("div", { class: "tile" }, mutedText(label), html("b", { class: name }, text));
  return html("div", { class: "tiles" },
    [...FIGURES].reverse().map(([name, label]) => tile(`Peak ${label}`, formatBytes(sum(detail.devices, (device) => device.peak[name])))),
    tile(detail.at_exit ? "Leaked" : "Live", formatBytes(detail.leaked), detail.at_exit && detail.leaked ? "fail" : ""),
    tile("Time", formatDuration(detail.seconds)));
}

function showProcess({ label, host, detail }) {
  const listed = (...lists) => detail.sites.filter((site) => lists.includes(site.list));
  const main = document.querySelector("main");
  main.replaceChildren();
  fill(main, {}, [
    data.lines && html("div", { class: "bar" }, html("h1", {}, label), mutedText(`${host}: ${detail.command}`)),
    tiles(detail),
    findingCards(detail.lines),
    detail.devices.map((device) => timeline(detail, device)),
    flameGraph("oom", "Held at the last OOM", listed("oom"), detail.held_at_oom, 28),
    moduleGraph("oom-modules", "Modules at the last OOM", detail.modules_at_oom ?? []),
    flameGraph("leaks", detail.at_exit ? "Leaks" : "Live", listed("leak", "live"), detail.leaked, 4),
    flameGraph("peak", "In use at the peak", listed("peak"), sum(detail.devices, (device) => device.peak.in_use), 196),
    !detail.modules_at_oom?.length && detail.devices.map((device) =>
      moduleGraph(`modules-${device.index}`, `Modules at the peak of GPU ${device.index}`, device.modules)),
    textReport("details", "Notes and totals", linesBesideFindings(detail.lines)),
    fragmentationMap(detail),
    siteTable(detail),
  ]);
}

const first = data.processes[0];
const subject = data.lines ? `${data.count} processes` : first.detail.command;
document.title = `${data.verdict}: ${subject} · cumemshim`;
fill(document.querySelector("header"), {}, [
  html("span", { id: "verdict", class: data.verdict }, data.verdict),
  html("h1", {}, subject),
  mutedText([data.gates.length && `gate: ${data.gates.join(", ")}`, !data.lines && first.label, !data.lines && first.host, "cumemshim"]
    .filter(Boolean).join(" · ")),
]);
if (data.lines) {
  fill(document.getElementById("job"), {}, [textReport("summary", "Summary", data.lines), processTable((row) => {
    showProcess(row);
    document.querySelector("main").scrollIntoView();
  })]);
}
if (first) showProcess(first);
