// Defines <trend-charts> and <fleet-scatter>, which draw the JSON of their `data-chart` attribute with Apache ECharts.
// They draw into shadow roots, so that the console's live update finds the page's own nodes unchanged.
"use strict";

(() => {
  const DAY_S = 86400;
  const TRIMMED_FRACTION = 0.02; // of the points at each extreme, which the y axis need not include
  const MAX_OFF_SCALE_LABELS = 3;
  const MAX_SPARSE_POINT_COUNT = 60;
  const PERIOD_DAYS = { "30 days": 30, "90 days": 90, "1 year": 365 };
  const ALERT_WINDOW_S = 300;
  const POINT_STYLES = ["points", "sister-points"];
  const CONTROL_STYLES = `
    form, span { display: flex; flex-wrap: wrap; align-items: center; gap: 6px; }
    form { gap: 6px 18px; margin-bottom: 10px; color: var(--text-muted); font-size: 13px; }
    button, input { min-height: 28px; padding: 2px 9px; border: 1px solid #b9c4d0; border-radius: 6px; box-sizing: border-box;
      background: #fff; color: var(--text); font: inherit; }
    button { cursor: pointer; }
    .dates { max-width: 100%; white-space: nowrap; }
    input { min-width: 0; padding-inline: 5px; }
    [aria-pressed="true"] { border-color: var(--blue); background: var(--blue); color: #fff; }
    div { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(var(--plot-width, 340px), 100%), 1fr)); gap: 10px 20px; }
    @media (pointer: coarse) { button, input { min-height: 38px; } input { font-size: 16px; } }
    @media print { form > :not(.phases), [aria-pressed="false"] { display: none; } div { grid-template-columns: 1fr 1fr; } }`;

  const colors = new Map();
  function getColor(property) {
    if (!colors.has(property)) colors.set(property, getComputedStyle(document.documentElement).getPropertyValue(property));
    return colors.get(property);
  }

  function createElement(tagName, properties = {}, ...children) {
    const element = Object.assign(document.createElement(tagName), properties);
    element.append(...children);
    return element;
  }

  function formatValue(value, { digits, unit, isSigned }) {
    const signDisplay = isSigned ? "exceptZero" : "negative";
    const text = value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay });
    return unit === "" || unit === "%" ? text + unit : `${text} ${unit}`;
  }

  const formatTime = (timeS, length) => new Date(1000 * timeS).toISOString().slice(0, length);

  // Returns the index of the first of the ascending `values` that is at least `target`, or else the last index.
  function findIndex(values, target) {
    let [low, high] = [0, values.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (values[middle] < target) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // Interpolates linearly between the knots, and extrapolates at their mean slope.
  function interpolate(x, knotXs, knotYs) {
    const isInside = x > knotXs[0] && x <= knotXs.at(-1);
    const end = isInside ? findIndex(knotXs, x) : knotXs.length - 1;
    const start = isInside ? end - 1 : 0;
    return knotYs[start] + ((x - knotXs[start]) * (knotYs[end] - knotYs[start])) / (knotXs[end] - knotXs[start] || 1);
  }

  function widenRange(values, minSpan) {
    const low = values.reduce((a, b) => Math.min(a, b), Infinity);
    const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
    const [middle, halfSpan] = values.length ? [(low + high) / 2, 0.58 * Math.max(high - low, minSpan)] : [0, minSpan];
    return [middle - halfSpan, middle + halfSpan];
  }

  function buildAxis(options, labelOptions = {}) {
    const lineStyle = { color: getColor("--border") };
    return {
      type: "value",
      axisLine: { show: false, onZero: false },
      axisTick: { show: false },
      splitLine: { lineStyle },
      axisLabel: { color: getColor("--text-muted"), fontSize: 11, hideOverlap: true, ...labelOptions },
      ...options,
    };
  }

  const buildRangeAxis = ([min, max], options, labelOptions) =>
    buildAxis({ min, max, splitNumber: 4, ...options }, { showMinLabel: false, showMaxLabel: false, ...labelOptions });

  const buildTooltip = (options) => ({ confine: true, padding: [4, 8], transitionDuration: 0, textStyle: { fontSize: 12 }, ...options });

  // Draws each `.plot` child when it comes into view, and again after its size or the element's data has changed.
  class ChartElement extends HTMLElement {
    static observedAttributes = ["data-chart"];
    charts = new Map(); // keyed by `.plot` element
    #visiblePlots = new Set();
    #outdatedPlots = new Set();
    #onBeforePrint = () => this.#drawOutdated(this.plots.filter((plot) => plot.clientWidth));
    #visibilityObserver = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) this.#visiblePlots[isIntersecting ? "add" : "delete"](target);
        this.#drawOutdated(this.#visiblePlots);
      },
      { rootMargin: "300px" },
    );
    #sizeObserver = new ResizeObserver((entries) => {
      const resized = entries.filter(({ target }) => target.clientWidth && this.charts.has(target));
      for (const { target } of resized) this.charts.get(target).resize();
    });

    connectedCallback() {
      addEventListener("beforeprint", this.#onBeforePrint);
      this.#load();
    }

    disconnectedCallback() {
      removeEventListener("beforeprint", this.#onBeforePrint);
      this.#release();
    }

    attributeChangedCallback(name, oldValue) {
      // A live update changes the children after the attribute.
      if (oldValue !== null) queueMicrotask(() => this.isConnected && this.#load());
    }

    #release() {
      this.#visibilityObserver.disconnect();
      this.#sizeObserver.disconnect();
      this.#visiblePlots.clear();
      for (const chart of this.charts.values()) chart.dispose();
      this.charts.clear();
    }

    #load() {
      this.#release();
      this.data = this.decodeData(JSON.parse(this.dataset.chart));
      this.plots = [...this.querySelectorAll(".plot")];
      for (const plot of this.plots) this.#visibilityObserver.observe(plot);
      this.redraw();
    }

    decodeData(data) {
      return data;
    }

    redraw() {
      this.#outdatedPlots = new Set(this.plots);
      this.#drawOutdated(this.#visiblePlots);
    }

    #drawOutdated(plots) {
      for (const plot of plots) {
        if (!plot.clientWidth || !this.#outdatedPlots.delete(plot)) continue;
        if (!this.charts.has(plot)) {
          const container = createElement("div", { style: "height: 100%" });
          // The SVG has a viewBox, so that it scales to the width of a printed page.
          const style = createElement("style", {}, "div, svg { max-width: 100%; }");
          (plot.shadowRoot ?? plot.attachShadow({ mode: "open" })).replaceChildren(style, container);
          this.charts.set(plot, echarts.init(container, null, { renderer: "svg", locale: "EN" }));
          this.addChartListeners(this.charts.get(plot));
          this.#sizeObserver.observe(plot);
        }
        this.drawChart(this.charts.get(plot), this.plots.indexOf(plot));
      }
    }
  }

  class TrendCharts extends ChartElement {
    // What the user has chosen. `period` is undefined until the user zooms, and null for the whole history.
    #view = { phase: null, period: undefined, isByCycles: false, isUnclipped: false };

    decodeData(data) {
      for (const series of data.panels.flatMap((panel) => panel.series)) {
        series.values = series.values.map((value) => (value === null ? null : value / 10 ** series.digits));
      }
      const accumulate = (steps, total = 0) => steps.map((step) => (total += step));
      return { ...data, times: data.timeSteps.map((steps) => accumulate(steps)) };
    }

    #isClipped(series) {
      return POINT_STYLES.includes(series.style) || (this.data.isFlight && series.isSigned);
    }

    get #phase() {
      return this.#view.phase in this.data.phaseLabels ? this.#view.phase : this.data.phase;
    }

    get #isByCycles() {
      return this.#view.isByCycles && Boolean(this.data.cycles);
    }

    get #selectedPeriod() {
      return this.#view.period === undefined ? this.data.initialPeriod : this.#view.period;
    }

    get #period() {
      if (this.#selectedPeriod) return this.#selectedPeriod;
      const [firstS, lastS] = [this.#isByCycles ? this.data.cycles[0][0] : this.data.period[0], this.data.period[1]];
      const paddingS = Math.max(0.02 * (lastS - firstS), this.data.isFlight ? 4 : DAY_S / 24);
      return [firstS - paddingS, lastS + paddingS];
    }

    #convertToX(timeS) {
      return this.#isByCycles ? interpolate(timeS, ...this.data.cycles) : 1000 * timeS;
    }

    #convertToTime(x) {
      return this.#isByCycles ? interpolate(x, this.data.cycles[1], this.data.cycles[0]) : x / 1000;
    }

    #updateView(changes) {
      Object.assign(this.#view, changes);
      this.redraw();
    }

    redraw() {
      this.#renderControls();
      super.redraw();
    }

    #listButtons() {
      const { phaseLabels, period, initialPeriod, markers, cycles, isFlight } = this.data;
      const phases = Object.entries(phaseLabels).map(([phase, label]) => [label, { phase }, phase === this.#phase]);
      const periods = Object.entries(PERIOD_DAYS)
        .map(([label, dayCount]) => [label, [period[1] - dayCount * DAY_S, period[1] + (dayCount * DAY_S) / 50]])
        .filter(([, [firstS]]) => firstS > period[0]);
      if (isFlight && markers.length) {
        const [timeS] = markers.find(([, style]) => style === "critical") ?? markers[0];
        periods.push(["Around the alert", initialPeriod ?? [timeS - ALERT_WINDOW_S, timeS + ALERT_WINDOW_S]]);
      }
      periods.push(["All", null]);
      const { isUnclipped } = this.#view;
      return {
        phases,
        periods: periods.map(([label, each]) => [label, { period: each }, String(each) === String(this.#selectedPeriod)]),
        options: [
          ...(cycles ? [["By cycles", { isByCycles: !this.#isByCycles }, this.#isByCycles]] : []),
          ["Fit all points", { isUnclipped: !isUnclipped }, isUnclipped],
        ],
      };
    }

    #createPeriodInput(label, index) {
      const { isFlight } = this.data;
      const input = createElement("input", { type: isFlight ? "datetime-local" : "date", ariaLabel: label });
      input.addEventListener("change", () => {
        const timeS = input.valueAsNumber / 1000 + (index === 1 && !isFlight ? DAY_S - 1 : 0);
        const period = this.#period.with(index, timeS);
        if (period[0] < period[1]) this.#updateView({ period });
      });
      return input;
    }

    // The inputs are created once, so that a live update does not interrupt typing.
    #renderControls() {
      if (!this.shadowRoot) {
        const createGroup = (className, ...children) => createElement("span", { className }, ...children);
        const inputs = createGroup("dates", this.#createPeriodInput("From", 0), "to", this.#createPeriodInput("To", 1));
        this.attachShadow({ mode: "open" }).append(
          createElement("style", {}, CONTROL_STYLES, "span:empty { display: none; }"),
          createElement("form", {}, createGroup("phases"), createGroup("periods"), inputs, createGroup("options")),
          createElement("div", {}, createElement("slot", { name: "phase" }), createElement("slot", { name: "all-phases" })),
          createElement("slot"),
        );
      }
      const root = this.shadowRoot;
      const focusedLabel = root.activeElement?.textContent;
      root.querySelector("slot").name = this.#phase ?? "phase";
      for (const [className, buttons] of Object.entries(this.#listButtons())) {
        const elements = buttons.map(([label, changes, isPressed]) =>
          createElement("button", { type: "button", ariaPressed: isPressed, onclick: () => this.#updateView(changes) }, label),
        );
        root.querySelector(`.${className}`).replaceChildren(...elements);
        elements.find((element) => element.textContent === focusedLabel)?.focus({ preventScroll: true });
      }
      root.querySelectorAll("input").forEach((input, index) => {
        const timeS = (this.#selectedPeriod ?? this.data.period)[index];
        if (input !== root.activeElement) input.value = formatTime(timeS, this.data.isFlight ? 16 : 10);
      });
    }

    addChartListeners(chart) {
      const listOthers = () => [...this.charts.values()].filter((other) => other !== chart && other.getDom().clientWidth);
      chart.on("datazoom", ({ batch: [selection] }) => {
        const period = [selection.startValue, selection.endValue].map((x) => this.#convertToTime(x));
        setTimeout(() => this.#updateView({ period })); // ECharts ignores new options during its own event
      });
      chart.getZr().on("dblclick", () => this.#updateView({ period: null }));
      // `echarts.connect` would link by data index, but the plots' series have different times.
      chart.getZr().on("mousemove", ({ offsetX, offsetY }) => {
        for (const other of listOthers()) other.dispatchAction({ type: "showTip", x: offsetX, y: offsetY });
      });
      chart.getZr().on("globalout", () => {
        for (const other of listOthers()) other.dispatchAction({ type: "updateAxisPointer", currTrigger: "leave" });
      });
    }

    // Returns [x, value, time] for each point in the period, and for one beyond each end so that lines reach the edges.
    #listPoints(series) {
      const timesS = this.data.times[series.timeIndex];
      const [firstS, lastS] = this.#period;
      const hasGaps = this.data.isFlight || series.style === "estimate";
      const overhang = POINT_STYLES.includes(series.style) ? 0 : 1;
      const points = timesS.map((timeS, index) => [0, series.values[index], timeS]).filter(([, value]) => hasGaps || value !== null);
      return points
        .filter((_, index) => (points[index + overhang] ?? points[index])[2] >= firstS && (points[index - overhang] ?? points[index])[2] <= lastS)
        .map(([, value, timeS]) => [this.#convertToX(timeS), value, timeS]);
    }

    #computeValueRange(panel, drawn) {
      const [firstS, lastS] = this.#period;
      const [focusFirstS, focusLastS] = this.data.focusPeriod ?? [];
      const included = panel.limit === null ? [] : [panel.limit];
      for (const [series, allPoints] of drawn) {
        const points = allPoints.filter(([, value, timeS]) => value !== null && timeS >= firstS && timeS <= lastS);
        let [low, high] = [-Infinity, Infinity];
        if (this.#isClipped(series) && !this.#view.isUnclipped && points.length) {
          const sorted = Float64Array.from(points, ([, value]) => value).sort();
          const trimmedCount = points.length > 10 ? Math.ceil(TRIMMED_FRACTION * points.length) : 0;
          [low, high] = [sorted[trimmedCount], sorted.at(-1 - trimmedCount)];
          // Ordinary noise stays on the scale.
          const tolerance = Math.max(high - low, series.minSpan) / 2;
          [low, high] = [low - tolerance, high + tolerance];
        }
        for (const [, value, timeS] of points) {
          if ((value >= low && value <= high) || (timeS >= focusFirstS && timeS <= focusLastS)) included.push(value);
        }
      }
      return widenRange(included, panel.series[0].minSpan);
    }

    // Draws each point beyond the y axis as a triangle on its edge, and labels the most extreme with their values.
    #buildOffScaleSeries(series, points, [low, high]) {
      const getExcess = ([, value]) => Math.max(value - high, low - value);
      const middleS = (this.#period[0] + this.#period[1]) / 2;
      const labelledTimesS = [];
      const minLabelGapS = (this.#period[1] - this.#period[0]) / 4;
      const data = points
        .filter((point) => point[1] !== null && point[2] >= this.#period[0] && point[2] <= this.#period[1] && getExcess(point) > 0)
        .sort((a, b) => getExcess(b) - getExcess(a))
        .map(([x, value, timeS]) => {
          const isLabelled = labelledTimesS.length < MAX_OFF_SCALE_LABELS && labelledTimesS.every((each) => Math.abs(each - timeS) > minLabelGapS);
          if (isLabelled) labelledTimesS.push(timeS);
          const label = { show: isLabelled, formatter: () => formatValue(value, series), position: timeS > middleS ? "left" : "right" };
          return { value: [x, value > high ? high : low, timeS], symbolRotate: value > high ? 0 : 180, label };
        });
      const color = getColor("--critical");
      return { type: "scatter", name: "off scale", data, color, symbol: "triangle", symbolSize: 10, clip: false, z: 5, label: { color, fontSize: 11 } };
    }

    #buildGuideSeries(panel) {
      const [firstS, lastS] = this.#period;
      const data = this.data.markers
        .filter(([timeS]) => timeS >= firstS && timeS <= lastS)
        .map(([timeS, style]) => ({
          xAxis: this.#convertToX(timeS),
          lineStyle: { color: getColor(`--color-${style}`), type: style === "onset" ? "dashed" : "solid" },
          label: { show: style === "onset", formatter: "onset", position: "end", distance: 2 },
        }));
      if (panel.limit !== null) {
        const color = getColor("--critical");
        const formatter = () => `limit ${formatValue(panel.limit, panel.series[0])}`;
        data.push({ yAxis: panel.limit, lineStyle: { color, type: "dashed" }, label: { formatter, color, position: "insideStartTop" } });
      }
      return { type: "line", data: [], markLine: { data, symbol: "none", silent: true, precision: 6, label: { fontSize: 11 }, z: 1 } };
    }

    #formatTooltip(panel, timeS) {
      const { times, markers, cycles, isFlight } = this.data;
      const lines = [`<b>${formatTime(timeS, isFlight ? 19 : 16).replace("T", " ")}</b>`];
      if (cycles && timeS >= cycles[0][0]) lines[0] += ` · ${Math.round(interpolate(timeS, ...cycles)).toLocaleString("en")} cycles`;
      for (const series of panel.series) {
        const index = findIndex(times[series.timeIndex], timeS);
        if (times[series.timeIndex][index] !== timeS || series.values[index] === null) continue;
        lines.push(`${echarts.format.encodeHTML(series.label)} <b>${formatValue(series.values[index], series)}</b>`);
      }
      const toleranceS = (this.#period[1] - this.#period[0]) / 100;
      for (const [markerS, , label] of markers) {
        if (Math.abs(markerS - timeS) <= toleranceS) lines.push(echarts.format.encodeHTML(label));
      }
      return lines.join("<br>");
    }

    drawChart(chart, index) {
      const panel = this.data.panels[index];
      const drawn = panel.series.filter(({ style }) => style !== "tooltip").map((series) => [series, this.#listPoints(series)]);
      const valueRange = this.#computeValueRange(panel, drawn);
      const seriesOptions = drawn.flatMap(([series, data]) => {
        const { style, label: name } = series;
        const common = { name, data, color: getColor(`--color-${style}`), z: style.startsWith("sister") ? 2 : style === "points" ? 3 : 4 };
        if (!POINT_STYLES.includes(style)) {
          const width = style === "trend" || style === "estimate" ? 2 : 1.2;
          const line = { ...common, type: "line", showSymbol: data.length === 1, lineStyle: { width }, emphasis: { disabled: true } };
          return this.#isClipped(series) ? [line, this.#buildOffScaleSeries(series, data, valueRange)] : line;
        }
        const onScale = data.filter(([, value]) => value >= valueRange[0] && value <= valueRange[1]);
        const symbolSize = data.length > MAX_SPARSE_POINT_COUNT ? 4 : 6;
        const scatter = { ...common, type: "scatter", data: onScale, symbolSize, large: true, largeThreshold: 1, progressive: 0 };
        return style === "points" ? [scatter, this.#buildOffScaleSeries(series, data, valueRange)] : scatter;
      });
      const [min, max] = this.#period.map((timeS) => this.#convertToX(timeS));
      const timeFormats = { year: "{yyyy}", month: "{MMM} {yyyy}", day: "{d} {MMM}" };
      const xOptions = { splitLine: { show: false }, axisTick: { show: true }, axisLine: { show: true, onZero: false } };
      chart.setOption(
        {
          animation: false,
          useUTC: true,
          textStyle: { fontFamily: "system-ui, sans-serif" },
          grid: { left: 46, right: 14, top: 18, bottom: 26, outerBoundsMode: "none" },
          xAxis: this.#isByCycles
            ? buildRangeAxis([min, max], xOptions)
            : buildAxis({ type: "time", min, max, splitNumber: 4, ...xOptions }, { formatter: timeFormats }),
          yAxis: buildRangeAxis(valueRange, {}, { formatter: (value) => `${panel.series[0].isSigned && value > 0 ? "+" : ""}${value}` }),
          series: [...seriesOptions, this.#buildGuideSeries(panel)],
          tooltip: buildTooltip({
            trigger: "axis",
            extraCssText: "max-width: 220px; white-space: normal",
            formatter: ([nearest]) => this.#formatTooltip(panel, nearest.value[2]),
          }),
          // The toolbox provides zooming by dragging. Its buttons are hidden.
          toolbox: { itemSize: 0, showTitle: false, feature: { dataZoom: { yAxisIndex: "none", filterMode: "none" } } },
        },
        { notMerge: true },
      );
      // On a touch screen, dragging must scroll the page.
      const dataZoomSelectActive = !matchMedia("(pointer: coarse)").matches;
      chart.dispatchAction({ type: "takeGlobalCursor", key: "dataZoomSelect", dataZoomSelectActive });
    }
  }

  class FleetScatter extends ChartElement {
    addChartListeners(chart) {
      chart.on("click", ({ value: [, , , url] }) => url && location.assign(url));
    }

    drawChart(chart) {
      const { axes, points, line } = this.data;
      const buildScatter = (isOutlier, options) => ({
        type: "scatter",
        data: points.filter((point) => point[4] === isOutlier),
        progressive: 0,
        ...options,
      });
      const [xAxis, yAxis] = axes.map(({ label, unit, minSpan }, index) => {
        const name = unit ? `${label}, ${unit}` : label;
        const range = widenRange(points.map((point) => point[index]), minSpan);
        return buildRangeAxis(range, { name, nameLocation: "middle", nameGap: 28, nameTextStyle: { color: getColor("--text-muted") } });
      });
      const formatTooltip = ({ value }) =>
        [`<b>${echarts.format.encodeHTML(value[2])}</b>`, ...axes.map((axis, index) => `${axis.label} <b>${formatValue(value[index], axis)}</b>`)].join("<br>");
      chart.setOption({
        animation: false,
        textStyle: { fontFamily: "system-ui, sans-serif" },
        grid: { left: 52, right: 14, top: 30, bottom: 46 },
        xAxis,
        yAxis,
        series: [
          { type: "line", data: line, color: getColor("--sister"), showSymbol: false, silent: true },
          buildScatter(false, { color: getColor("--blue"), symbolSize: points.length > 300 ? 4 : 8, large: true, largeThreshold: 300 }),
          buildScatter(true, { color: getColor("--critical"), symbolSize: 9, z: 3 }),
        ],
        tooltip: buildTooltip({ formatter: formatTooltip }),
        toolbox: { top: 0, padding: 4, itemSize: 14, feature: { dataZoom: { filterMode: "none" } } },
      });
    }
  }

  customElements.define("trend-charts", TrendCharts);
  customElements.define("fleet-scatter", FleetScatter);
})();
