// This file lays out the short text report. Each finding becomes a card, and the notes and tables
// stay text. main.js calls findingCards and textReport.
const LINE_CLASSES = [
  [/^(FAIL|leak|OOM|BAD FREE|REGRESSION|died|result=fail)(?= )/, "fail"],
  [/^(WARN|WARNING|grows|spill|blind|outlier|result=warn)(?= )/, "warn"],
  [/^(PASS|result=pass)(?= )/, "pass"],
];

function textReport(id, title, lines) {
  return card(id, title, [], html("pre", {}, lines.map((line) => {
    const [pattern, name] = LINE_CLASSES.find(([each]) => each.test(line)) ?? [];
    const word = pattern ? line.match(pattern)[0] : "";
    return [word && html("span", { class: name }, word), `${line.slice(word.length)}\n`];
  })));
}

// Splits the report into entries: each is a line, with the indented lines that continue it.
function entriesOf(lines) {
  const entries = [];
  for (const line of lines) {
    if (line.startsWith(" ") && entries.length) entries.at(-1).push(line);
    else entries.push([line]);
  }
  return entries;
}

const FINDING_LABEL = /^(OOM|leak|live|grows|spill|REGRESSION|BAD FREE|blind|WARNING) +/;
const isFinding = ([heading]) => FINDING_LABEL.test(heading);

// The lines that say what to do stand out from those that give the evidence.
function detailLine(line) {
  const text = `${line.replace(/^ {1,8}/, "")}\n`;
  return /^(a step needs|to free:|to survive:|kept by|held by|they are garbage)/.test(text) ? html("b", {}, text) : text;
}

function findingCard([heading, ...rest]) {
  const [prefix, label] = heading.match(FINDING_LABEL);
  const severity = LINE_CLASSES.find(([pattern]) => pattern.test(heading))?.[1] ?? "soft";
  return html("article", { class: `finding ${severity}` },
    html("h3", {}, html("span", { class: severity }, label), ` ${heading.slice(prefix.length)}`),
    rest.length > 0 && html("pre", {}, rest.map(detailLine)));
}

// Returns the cards. An OOM comes first, since it is why most people open the page.
function findingCards(lines) {
  const isOom = ([heading]) => heading.startsWith("OOM");
  const findings = entriesOf(lines).filter(isFinding).sort((a, b) => isOom(b) - isOom(a));
  return findings.length > 0 && html("div", { id: "findings" }, findings.map(findingCard));
}

const linesBesideFindings = (lines) => entriesOf(lines).filter((entry) => !isFinding(entry)).flat();
