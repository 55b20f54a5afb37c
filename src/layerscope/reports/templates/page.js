// Brings the page to life. Users' text is only ever appended as text, and never parsed.

// With `ast`, Vega interprets its expressions, so the page need not be allowed to evaluate text.
const VEGA_OPTIONS = {
  mode: "vega",
  renderer: "svg",
  ast: true,
  actions: false,
  defaultStyle: false,
  tooltip: false,
  // Errors only: a chart without intervals would warn that they have no extent.
  logLevel: 1,
};

const all = (within, selector) => [...within.querySelectorAll(selector)];
const on = (target, events, listener) => {
  for (const event of events.split(" ")) target.addEventListener(event, listener);
};

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// Marks the first use of each term in a sentence. One within a name, as in features.3, is no term.
function explainTerms(root) {
  const terms = all(root, ".words dt").map((term) => [term.textContent, term.nextElementSibling]);
  const meanings = new Map(terms.sort(([a], [b]) => b.length - a.length));
  const words = [...meanings.keys()].map((word) => word.replace(/[()]/g, "\\$&")).join("|");
  const pattern = new RegExp(`(?<![^\\s(])(${words})(?=[.,;:)]*(?:\\s|$))`);
  const sentences = all(root, "p, li, figcaption, [data-only]:not(.card), .outcome div");
  for (const node of sentences.flatMap((each) => [...each.childNodes])) {
    const parts = node.nodeType === Node.TEXT_NODE ? node.data.split(pattern) : [];
    const marked = (part, at) =>
      at % 2 && parts.indexOf(part) === at
        ? make("dfn", { title: meanings.get(part).textContent }, part)
        : part;
    if (parts.length > 1) node.replaceWith(...parts.map(marked));
  }
  // Not every one, which would bury the controls. The list of words serves the keyboard too.
  for (const term of all(root, ".lead dfn")) term.tabIndex = 0;
}

function tooltip(root) {
  const box = root.querySelector(".tip");
  const pointer = { x: 0, y: 0 };
  const show = (lines, { x, y } = pointer) => {
    box.hidden = !lines;
    if (!lines) return;
    box.replaceChildren(...lines.filter(Boolean).map((line) => make("div", {}, line)));
    // A notebook can move what a fixed position is measured from.
    box.style.left = box.style.top = 0;
    const { left, top, width, height } = box.getBoundingClientRect();
    const beside = (at, size, room) =>
      Math.max(at + size + 24 < room ? at + 16 : at - size - 16, 4);
    box.style.left = `${beside(x, width, innerWidth) - left}px`;
    box.style.top = `${beside(y, height, innerHeight) - top}px`;
  };
  for (const event of ["pointermove", "pointerdown"]) {
    root.addEventListener(event, ({ x, y }) => Object.assign(pointer, { x, y }), true);
  }
  for (const element of all(root, "[title]")) {
    const meaning = element.title;
    element.removeAttribute("title");
    element.ariaDescription = meaning;
    on(element, "pointerenter focus", () => show([meaning], element.getBoundingClientRect()));
    on(element, "pointerleave blur", () => show());
  }
  on(root, "keydown", (event) => event.key === "Escape" && show());
  on(window, "scroll", () => show());
  return show;
}

// What a reader has chosen, and those who follow it.
function store(state) {
  const followers = [];
  return {
    state,
    set(changes) {
      Object.assign(state, changes);
      for (const follower of followers) follower(state);
    },
    follow(follower) {
      followers.push(follower);
      follower(state);
    },
  };
}

// Pointing at an entry dims the others. A click hides it, and a double or shift click singles it out.
function legend(buttons, series) {
  for (const button of buttons) {
    const name = button.value;
    const singleOut = (before) => series.set({ only: before === name ? null : name, hidden: [] });
    let before = null;
    on(button, "pointerenter focus", () => series.set({ focus: name }));
    on(button, "pointerleave blur", () => series.set({ focus: null }));
    on(button, "click", (event) => {
      const { hidden, only } = series.state;
      if (event.detail < 2) before = only;
      if (event.shiftKey || event.detail === 2) return singleOut(before);
      const others = hidden.filter((each) => each !== name);
      const hides = only === null && others.length === hidden.length;
      series.set({ hidden: hides ? [...others, name] : others, only: null, focus: null });
    });
  }
  series.follow(({ hidden, only }) => {
    for (const button of buttons) {
      button.ariaPressed = only === null ? !hidden.includes(button.value) : only === button.value;
    }
  });
}

const allSeries = () => store({ hidden: [], only: null, focus: null });

function whenNear(element) {
  return new Promise((resolve) => {
    const check = (entries) => entries.some((entry) => entry.isIntersecting) && resolve();
    new IntersectionObserver(check, { rootMargin: "300px" }).observe(element);
  });
}

async function livePanel(panel, series, choice, tip) {
  await whenNear(panel);
  const spec = JSON.parse(panel.querySelector("script").textContent);
  const container = make("div", { className: "vega" });
  const { view } = await window.layerscopeEmbed(container, spec, VEGA_OPTIONS);
  const update = () => {
    const { layer, excluded, run } = choice.state;
    const signals = { ...series.state, focus: series.state.focus ?? run, layer, excluded };
    for (const [name, value] of Object.entries(signals)) view.signal(name, value);
    if (container.clientWidth) view.width(container.clientWidth).height(container.clientHeight);
    view.runAsync();
  };
  panel.append(container);
  series.follow(update);
  choice.follow(update);
  new ResizeObserver(update).observe(container);
  view.addSignalListener("tip", (_, lines) =>
    tip(lines && [lines[0] && make("b", {}, lines[0]), ...lines.slice(1)]),
  );
  on(container, "pointerleave", (event) => {
    // A finger leaves before it clicks.
    if (event.pointerType !== "touch") view.signal("pointer", null).runAsync();
  });
  on(container, "click", () => {
    const layer = view.signal("pointedLayer");
    if (layer) choice.set({ layer });
  });
}

function chart(figure, choice, tip) {
  const series = allSeries();
  legend(all(figure, ".legend button"), series);
  for (const panel of all(figure, ".panel:has(script)")) livePanel(panel, series, choice, tip);
}

function sortable(table) {
  const body = table.tBodies[0];
  for (const heading of all(table, "th")) {
    on(heading, "click", () => {
      const sign = heading.ariaSort === "descending" ? 1 : -1;
      for (const other of all(table, "th")) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[heading.cellIndex].textContent;
      const number = (row) => Number.parseFloat(text(row).replaceAll(",", ""));
      const order = (a, b) =>
        (text(a) === "–") - (text(b) === "–") ||
        sign * (number(a) - number(b) || text(a).localeCompare(text(b), "en", { numeric: true }));
      body.append(...[...body.rows].sort(order));
    });
  }
}

function filters(bar, choice) {
  const runs = JSON.parse(bar.dataset.runs);
  const apply = () => {
    const chosen = all(bar, "select").flatMap(({ value }) => (value ? [JSON.parse(value)] : []));
    const wanted = bar.querySelector("input").value.toLowerCase();
    const excluded = runs.filter(
      (run, at) => !run.toLowerCase().includes(wanted) || chosen.some((own) => !own.includes(at)),
    );
    bar.querySelector("output").value = `${runs.length - excluded.length} of ${runs.length} runs`;
    choice.set({ excluded });
  };
  on(bar, "input", apply);
  apply();
}

function layerBar(bar, layers, choice) {
  const [play, slider, output] = bar.children;
  let timer = null;
  const stop = () => {
    clearInterval(timer);
    play.ariaPressed = false;
  };
  const goTo = (at) => choice.set({ layer: layers[at] });
  on(slider, "input", () => {
    stop();
    goTo(slider.valueAsNumber);
  });
  on(play, "click", () => {
    if (play.ariaPressed === "true") return stop();
    play.ariaPressed = true;
    goTo(0);
    const step = () => (slider.value === slider.max ? stop() : goTo(slider.valueAsNumber + 1));
    timer = setInterval(step, layers.length > 20 ? 450 : 900);
  });
  goTo(slider.valueAsNumber);
  choice.follow(({ layer }) => {
    if (!layers.includes(layer)) return;
    slider.value = layers.indexOf(layer);
    slider.ariaValueText = layer;
    const place = make("small", {}, `${slider.valueAsNumber + 1} of ${layers.length} `);
    output.replaceChildren(place, make("b", {}, layer));
  });
}

const unpacked = (text) =>
  new Uint16Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

// The rows of a map, and how one of them is shown.
function mappedRows(data, layers) {
  const count = data.labels.length;
  const across = Math.ceil(Math.sqrt(count));
  const [points, near] = [unpacked(data.points), unpacked(data.neighbours)];
  const each = near.length / count / layers.length;
  const colourings = data.colourings.map(({ codes, ...colouring }) => {
    const numbers = unpacked(codes);
    return {
      ...colouring,
      key: (at, row) => colouring.keys[numbers[(at * count + row) % numbers.length]],
    };
  });
  const predicted = colourings.find(({ name }) => name === "prediction");
  const sheet = make("img", data.sheet ? { src: data.sheet } : {});
  const picture = (pen, row, x, y, size) => {
    const side = sheet.naturalWidth / across;
    const corner = [side * (row % across), side * Math.floor(row / across)];
    pen.drawImage(sheet, ...corner, side, side, x, y, size, size);
  };
  return {
    count,
    picture,
    colourings,
    points: (at) => points.subarray(2 * at * count, 2 * (at + 1) * count),
    neighbours: (at, row) => [
      ...near.subarray((at * count + row) * each, (at * count + row + 1) * each),
    ],
    prediction(at, row) {
      const [name] = predicted?.key(at, row) ?? ["no prediction"];
      return name !== "no prediction" && make("small", {}, `predicted: ${name}`);
    },
    preview(row) {
      if (!data.sheet) return data.texts[row] && make("q", {}, data.texts[row]);
      const tile = make("canvas", { className: "tile", width: 96, height: 96 });
      picture(tile.getContext("2d"), row, 0, 0, 96);
      return tile;
    },
  };
}

// The chosen row, with its prediction and its nearest neighbours at every layer.
function journey(panel, data, rows, layers, choice, choose) {
  const neighbour = (at) => (row) => {
    const style = `border-color: ${rows.colourings[0].key(at, row)[1]}`;
    const [label, preview] = [make("small", {}, data.labels[row]), rows.preview(row)];
    const button = make("button", { className: "other", style, onclick: () => choose(row) });
    button.append(label, preview || make("small", {}, data.about[row]));
    return button;
  };
  const mark = ({ layer }) => {
    for (const [at, stop] of all(panel, ".stop").entries()) {
      if (!stop.classList.toggle("chosen", layers[at] === layer)) continue;
      stop.parentElement.scrollTop = stop.offsetTop - stop.parentElement.clientHeight / 3;
    }
  };
  choice.follow(mark);
  on(panel, "keydown", (event) => event.key === "Escape" && choose(null));
  return (row) => {
    panel.hidden = row === null;
    if (row === null) return panel.replaceChildren();
    const stops = layers.map((layer, at) => {
      const name = make("button", { onclick: () => choice.set({ layer }) });
      name.append(make("b", {}, layer), " ", rows.prediction(at, row) || "");
      return make(
        "div",
        { className: "stop" },
        name,
        ...rows.neighbours(at, row).map(neighbour(at)),
      );
    });
    const about = make("div", { className: "note" }, data.about[row]);
    const who = make(
      "div",
      {},
      make("b", {}, data.labels[row]),
      about,
      !data.sheet && rows.preview(row),
    );
    const close = make("button", { onclick: () => choose(null) }, "Close");
    const heading =
      "Its nearest neighbours among the mapped rows, found in all of each layer's dimensions:";
    panel.replaceChildren(
      make("div", { className: "who" }, data.sheet && rows.preview(row), who, close),
      make("div", { className: "note" }, heading),
      make("div", { className: "stops" }, ...stops),
    );
    mark(choice.state);
    // In a narrow window it stands below the map.
    if (getComputedStyle(panel).position === "static") panel.scrollIntoView({ block: "nearest" });
  };
}

function map(figure, data, layers, choice, tip, root) {
  const rows = mappedRows(data, layers);
  const [canvas, select, asImages] = ["canvas", "select", "input"].map((tag) =>
    figure.querySelector(tag),
  );
  const pen = canvas.getContext("2d");
  const glides = !matchMedia("(prefers-reduced-motion)").matches;
  const everyRow = [...Array(rows.count).keys()];
  let at = layers.indexOf(choice.state.layer);
  let [series, pointed, chosen, frame] = [null, null, null, null];
  let now = Float32Array.from(rows.points(at));

  const keyOf = (row) => rows.colourings[select.selectedIndex].key(at, row);
  const isShown = (row) => {
    const { hidden, only } = series.state;
    return only === null ? !hidden.includes(keyOf(row)[0]) : only === keyOf(row)[0];
  };
  let [width, height] = [0, 0];
  const place = (points, row) => {
    const side = Math.min(width, height) - 24;
    const scaled = (value, room) => (room - side) / 2 + (side * value) / 0xffff;
    return [scaled(points[2 * row], width), scaled(points[2 * row + 1], height)];
  };
  const dot = ([x, y], radius) => {
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  };
  const line = (places, dashes) => {
    pen.beginPath();
    pen.setLineDash(dashes);
    for (const each of places) pen.lineTo(...each);
    pen.stroke();
  };
  const paint = (row, radius) => {
    pen.fillStyle = keyOf(row)[1];
    dot(place(now, row), radius);
  };
  // As many images as fit without covering each other.
  const paintImages = (shown, size) => {
    const taken = [];
    for (const row of shown) {
      const [x, y] = place(rows.points(at), row);
      if (taken.some(([a, b]) => Math.abs(a - x) < size + 3 && Math.abs(b - y) < size + 3))
        continue;
      taken.push([x, y]);
      const [left, top] = place(now, row).map((middle) => middle - size / 2);
      pen.fillStyle = keyOf(row)[1];
      pen.fillRect(left - 1.5, top - 1.5, size + 3, size + 3);
      rows.picture(pen, row, left, top, size);
    }
  };

  const paintNames = (named, ink, paper) => {
    const taken = [];
    Object.assign(pen, { font: "600 12px system-ui", textAlign: "center", lineJoin: "round" });
    Object.assign(pen, { fillStyle: ink, strokeStyle: paper, lineWidth: 4 });
    for (const row of named) {
      const [name, [x, y]] = [data.labels[row].slice(0, 24), place(now, row)];
      const half = pen.measureText(name).width / 2 + 3;
      if (taken.some(([a, b, c]) => Math.abs(a - x) < half + c && Math.abs(b - y) < 14)) continue;
      taken.push([x, y, half]);
      pen.strokeText(name, x, y + 4);
      pen.fillText(name, x, y + 4);
    }
    pen.lineWidth = 1;
  };

  function draw() {
    [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!width) return;
    [canvas.width, canvas.height] = [2 * width, 2 * height];
    pen.scale(2, 2);
    const radius = Math.min(Math.min(width, height) / 4 / Math.sqrt(rows.count), 5);
    const { focus } = series.state;
    for (const row of everyRow.filter(isShown)) {
      const isDim = focus === null ? chosen !== null : focus !== keyOf(row)[0];
      pen.globalAlpha = isDim ? (focus === null ? 0.3 : 0.08) : 0.88;
      paint(row, radius);
    }
    const { color, backgroundColor } = getComputedStyle(root);
    const ringed = (row, size) => {
      for (const [colour, more] of [
        [color, 3],
        [backgroundColor, 1.5],
      ]) {
        pen.fillStyle = colour;
        dot(place(now, row), size + more);
      }
      paint(row, size);
    };
    pen.globalAlpha = 1;
    if (asImages?.checked && chosen === null) {
      const isLit = (row) => isShown(row) && [null, keyOf(row)[0]].includes(focus);
      paintImages(everyRow.filter(isLit), Math.min(width, height) / 21);
    } else if (chosen === null) {
      paintNames(data.named[at].filter(isShown), color, backgroundColor);
    }
    pen.fillStyle = pen.strokeStyle = color;
    if (chosen !== null) {
      const path = layers.map((_, layer) => place(layer === at ? now : rows.points(layer), chosen));
      line(path, [3, 3]);
      for (const stop of path) dot(stop, 2);
      for (const row of rows.neighbours(at, chosen)) line([path[at], place(now, row)], []);
      for (const row of rows.neighbours(at, chosen)) ringed(row, radius);
      ringed(chosen, radius + 3);
    }
    if (pointed !== null) ringed(pointed, radius + 2);
  }

  choice.follow(({ layer }) => {
    if (!layers.includes(layer) || layer === layers[at]) return;
    at = layers.indexOf(layer);
    const [from, to, started] = [now, rows.points(at), performance.now()];
    const glide = () => {
      const time = glides ? Math.min((performance.now() - started) / 600, 1) : 1;
      const share = time * time * (3 - 2 * time);
      now = from.map((value, index) => value + share * (to[index] - value));
      draw();
      if (time < 1) frame = requestAnimationFrame(glide);
    };
    cancelAnimationFrame(frame);
    glide();
  });

  const point = (row) => {
    pointed = row;
    draw();
    if (row === null) return tip();
    const [[x, y], { left, top }] = [place(now, row), canvas.getBoundingClientRect()];
    const [label, about] = [make("b", {}, data.labels[row]), make("small", {}, data.about[row])];
    tip([rows.preview(row), label, rows.prediction(at, row), about], { x: left + x, y: top + y });
  };
  const nearest = ({ offsetX, offsetY }) => {
    let [best, least] = [null, 24];
    for (const row of everyRow.filter(isShown)) {
      const [x, y] = place(now, row);
      const distance = Math.hypot(x - offsetX, y - offsetY);
      if (distance < least) [best, least] = [row, distance];
    }
    return best;
  };
  const choose = (row) => {
    chosen = row;
    showJourney(row);
    canvas.focus({ preventScroll: true });
    point(null);
  };
  const showJourney = journey(figure.nextElementSibling, data, rows, layers, choice, choose);
  on(canvas, "pointermove", (event) => point(nearest(event)));
  on(canvas, "pointerleave blur", () => point(null));
  on(canvas, "click", (event) => choose(nearest(event)));
  on(canvas, "keydown", (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    const shown = everyRow.filter(isShown);
    if (step) point(shown.at((shown.indexOf(pointed) + step) % shown.length) ?? null);
    else if (event.key === "Enter") choose(pointed);
    else if (event.key === "Escape") choose(null);
    else return;
    event.preventDefault();
  });

  const recolour = () => {
    const { keys, reading } = rows.colourings[select.selectedIndex];
    const buttons = keys.map(([value, colour]) =>
      make("button", { value }, make("i", { style: `background: ${colour}` }), value),
    );
    figure.querySelector(".legend").replaceChildren(...buttons);
    figure.querySelector(".reading").textContent = reading;
    series = allSeries();
    legend(buttons, series);
    series.follow(draw);
  };
  recolour();
  on(select, "input", recolour);
  if (asImages) on(asImages, "input", draw);
  on(matchMedia("(prefers-color-scheme: dark)"), "change", draw);
  new ResizeObserver(draw).observe(canvas);
}

function section(element, root, tip) {
  const choice = store({ layer: null, excluded: [], run: null });
  const bar = element.querySelector(".layer-bar");
  const layers = bar && JSON.parse(bar.dataset.layers);
  if (bar) layerBar(bar, layers, choice);
  for (const figure of all(element, ".map")) {
    const data = JSON.parse(all(root, ".map-data")[figure.dataset.map].textContent);
    map(figure, data, layers, choice, tip, root);
  }
  for (const figure of all(element, ".chart")) chart(figure, choice, tip);
  for (const table of all(element, "table")) sortable(table);
  for (const each of all(element, ".filters")) filters(each, choice);

  const [rows, cards] = [all(element, "tbody tr"), all(element, "[data-only]")];
  for (const row of rows) {
    const { layer, run } = row.dataset;
    if (layer) on(row, "click", () => choice.set({ layer }));
    if (run) on(row, "pointerenter", () => choice.set({ run }));
    if (run) on(row, "pointerleave", () => choice.set({ run: null }));
  }
  choice.follow(({ layer, excluded }) => {
    const hidden = new Set(excluded);
    for (const row of rows) {
      row.hidden = hidden.has(row.dataset.run);
      row.classList.toggle("chosen", row.dataset.layer === layer);
    }
    if (layers?.includes(layer))
      for (const card of cards) card.hidden = card.dataset.only !== layer;
  });
}

for (const root of all(document, ".layerscope:not(.live)")) {
  root.classList.add("live");
  explainTerms(root);
  const tip = tooltip(root);
  for (const element of all(root, "section")) section(element, root, tip);
  // MLflow's frame refuses to follow an anchor.
  for (const link of all(root, "a[href^='#']")) {
    on(link, "click", (event) => {
      event.preventDefault();
      root.querySelector(`[id="${link.hash.slice(1)}"]`).scrollIntoView();
    });
  }
}
