// This file draws the flame graphs, which show who held the memory, with callers above callees.
// main.js calls flameGraph and moduleGraph.
const ROW_HEIGHT = 22;

// Merges the sites' stacks into a tree. The page may lack the smallest sites, so any part of
// `total` that the sites do not account for gets a node of its own.
function flameTree(sites, total, allFrames) {
  const node = (text, user, parent) => ({ text, user, parent, bytes: 0, children: new Map() });
  const root = node("all", false);
  const add = (path, bytes) => {
    let at = root;
    root.bytes += bytes;
    for (const { text, user } of path) {
      if (!at.children.has(text)) at.children.set(text, node(text, user, at));
      at = at.children.get(text);
      at.bytes += bytes;
    }
  };
  for (const site of sites.filter((each) => each.bytes > 0)) {
    const call = site.kind === "tensor" ? "tensor" : site.call || site.kind;
    // A site's own stack is what its parts share, and stands for the parts that the page lacks.
    const rest = { stack: site.stack, bytes: site.bytes - sum(site.parts, (part) => part.bytes) };
    for (const { stack, bytes } of [...site.parts, rest].filter((part) => part.bytes > 0)) {
      const frames = stack.map((number) => data.frames[number]).reverse();
      const own = frames.filter((frame) => frame.user);
      add([...(allFrames || !own.length ? frames : own), { text: site.owner ? `${call} in ${site.owner}` : call }], bytes);
    }
  }
  if (total > root.bytes) add([{ text: "smaller sites" }], total - root.bytes);
  return root;
}

function frameColour(node, hue) {
  if (!node.user) return "hsl(215 18% 82%)";
  const shade = sum([...node.text], (letter) => letter.codePointAt(0)) % 24;
  return `hsl(${hue + shade} 82% ${74 + shade / 3}%)`;
}

// Draws the tree, zoomed so that the node `focus` takes the whole width.
function drawFlame(container, root, focus, hue) {
  const frames = [];
  let rows = 0;
  const place = (node, row, start, bytes) => {
    rows = Math.max(rows, row + 1);
    frames.push(html("button", {
      class: "frame",
      style: `top: ${row * ROW_HEIGHT}px; left: ${percent(start, focus.bytes)}; width: ${percent(bytes, focus.bytes)}; background: ${frameColour(node, hue)}`,
      click() {
        drawFlame(container, root, node, hue);
        // The zoomed frame follows its callers. It keeps the keyboard's place on the page.
        container.querySelectorAll(".frame")[row].focus({ preventScroll: true });
      },
      ...tooltip(() => `${node.text}\n${formatBytes(node.bytes)}, ${((100 * node.bytes) / root.bytes).toFixed(1)}%`),
    }, `${node.text} · ${formatBytes(node.bytes)}`));
  };
  const descend = (node, row, start) => {
    if (node.bytes < focus.bytes / 1000) return;
    place(node, row, start, node.bytes);
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      descend(child, row + 1, start);
      start += child.bytes;
    }
  };
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, row) => place(node, row, 0, focus.bytes));
  descend(focus, callers.length, 0);
  container.replaceChildren(fill(html("div", { class: "flame", style: `height: ${rows * ROW_HEIGHT}px` }), {}, frames));
}

function flameGraph(id, title, sites, total, hue) {
  if (!sites.some((site) => site.bytes > 0)) return null;
  const container = html("div", {});
  const all = html("input", { type: "checkbox", change: draw });
  function draw() {
    const root = flameTree(sites, total, all.checked);
    drawFlame(container, root, root, hue);
  }
  draw();
  return card(id, title, [mutedText("Click a frame to zoom."), html("label", {}, all, " libraries' frames")], container);
}

// A module's bytes include those of the modules inside it, whose names start with its own.
function moduleGraph(id, title, modules) {
  if (!modules.length) return null;
  const root = { text: "all", bytes: 0, children: new Map() };
  const nodes = new Map();
  for (const [name, type, bytes] of [...modules].sort((a, b) => a[0].length - b[0].length)) {
    const path = name.split(".");
    let depth = path.length - 1;
    while (depth > 0 && !nodes.has(path.slice(0, depth).join("."))) depth--;
    const parent = nodes.get(path.slice(0, depth).join(".")) ?? root;
    const node = { text: `${path.slice(depth).join(".")} (${type})`, user: true, parent, bytes, children: new Map() };
    parent.children.set(parent.children.size, node);
    nodes.set(name, node);
  }
  root.bytes = sum([...root.children.values()], (node) => node.bytes);
  const container = html("div", {});
  drawFlame(container, root, root, 130);
  return card(id, title, [mutedText("Parameters, and the tensors that each module's calls made.")], container);
}
