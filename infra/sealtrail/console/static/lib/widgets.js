// The parts that pages are made of.

import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { ago, dateTime } from "./format.js";
import { icon } from "./icons.js";

/** @import { Child, Props } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"neutral" | "good" | "info" | "warn" | "bad"} Tone */

const TOAST_MS = 6000;

/** @param {Child} title @param {Child} subtitle @param {Child[]} actions */
export function pageHeader(title, subtitle = null, ...actions) {
  return h(
    "header",
    { class: "page-header" },
    h("div", {}, h("h1", {}, title), subtitle && h("p", { class: "muted" }, subtitle)),
    actions.length > 0 && h("div", { class: "row" }, actions),
  );
}

/** @param {Child} title @param {Child} body @param {Child[]} actions */
export function card(title, body, ...actions) {
  const heading = title && h("header", {}, h("h2", {}, title), h("div", { class: "row" }, actions));
  return h("section", { class: "card" }, heading, body);
}

/** @param {Child} text @param {Tone} tone @param {IconName} [iconName] */
export function badge(text, tone = "neutral", iconName = undefined) {
  return h("span", { class: ["badge", tone] }, iconName && icon(iconName), text);
}

/** @param {Tone} tone @param {Child[]} content */
export function notice(tone, ...content) {
  const sign = tone === "good" ? "check" : tone === "warn" || tone === "bad" ? "warning" : "info";
  const role = tone === "bad" ? "alert" : "status";
  return h("div", { class: ["notice", tone], role }, icon(sign), h("div", {}, content));
}

/**
 * It is busy until `action` ends, and shows any error as a toast.
 * @param {Child} text @param {() => unknown} action @param {Props} props `class` takes primary, danger, quiet
 */
export function button(text, action, props = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(explained(error), "bad");
    } finally {
      element.ariaBusy = null;
    }
  };
  const key = typeof text === "string" ? text : props.title;
  const element = h("button", { type: "button", "data-key": key, ...props, onclick }, text);
  return element;
}

/** @param {IconName} name @param {string} title @param {() => unknown} action */
export function iconButton(name, title, action) {
  return button(icon(name), action, { class: "quiet square", title, "aria-label": title });
}

/** @param {string} text @param {string} what */
export function copyButton(text, what) {
  return iconButton("copy", `Copy ${what}`, async () => {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}.`);
  });
}

/** Links between the views of one page. @param {[text: Child, href: string, isCurrent: boolean][]} items */
export function tabs(items) {
  const links = items.map(([text, href, isCurrent]) =>
    h("a", { href, "data-key": href, "aria-current": isCurrent && "page" }, text),
  );
  return h("nav", { class: "tabs", "aria-label": "Views" }, links);
}

/** Names and values. A row with no value is left out. @param {[name: Child, value: Child][]} rows */
export function facts(rows) {
  const given = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Text as it is, or any other value as JSON. @param {unknown} value */
export function codeBlock(value) {
  return h("pre", { tabindex: 0 }, typeof value === "string" ? value : JSON.stringify(value, null, 2));
}

/** `5 min ago`, with the exact time on hover. @param {import("./format.js").Time} time */
export function timeAgo(time) {
  return h("time", { title: `${dateTime(time)} UTC` }, ago(time));
}

/**
 * @template Row
 * @typedef {object} Column
 * @property {Child} title
 * @property {(row: Row) => Child} cell
 * @property {string} [class] `number` aligns right, `wide-only` hides it on a phone, `grow` takes the room
 */

/**
 * A click on a row follows its first link.
 * @template Row
 * @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => Props} rowProps
 */
export function table(columns, rows, rowProps = () => ({})) {
  /** @param {MouseEvent} event */
  const onclick = ({ target }) => {
    if (!(target instanceof Element) || target.closest("a, button, input, label")) return;
    if (getSelection()?.isCollapsed) target.closest("tr")?.querySelector("a")?.click();
  };
  const titles = columns.map((column) => h("th", { class: column.class, scope: "col" }, column.title));
  /** @param {Row} row */
  const cells = (row) => columns.map((column) => h("td", { class: column.class }, column.cell(row)));
  const lines = rows.map((row) => h("tr", rowProps(row), cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", { onclick }, lines));
  return h("div", { class: "table" }, whole);
}

/** @param {Child} title @param {Child} hint what to do next @param {IconName} iconName */
export function empty(title, hint = null, iconName = "inbox") {
  return h("div", { class: "state" }, icon(iconName), h("h2", {}, title), hint && h("p", {}, hint));
}

export function loading(text = "Loading") {
  return h(
    "div",
    { class: "state loading", role: "status" },
    h("span", { class: "spinner" }),
    h("p", {}, text),
  );
}

/** @param {unknown} error @param {() => unknown} [retry] */
export function failure(error, retry) {
  const [problem, fix] = error instanceof ApiError ? [error.message, error.fix] : [explained(error), null];
  return h(
    "div",
    { class: "state bad", role: "alert" },
    icon("warning"),
    h("h2", {}, problem),
    fix && h("p", {}, fix),
    retry && button("Try again", retry),
  );
}

/**
 * Shows a loading state in `region`, and then what `render` gives, or its error.
 * @template {HTMLElement} Region
 * @param {Region} region @param {() => Promise<Child>} render
 */
export function load(region, render) {
  fill(region, loading());
  render().then(
    (content) => fill(region, content),
    (error) =>
      fill(
        region,
        failure(error, () => load(region, render)),
      ),
  );
  return region;
}

/** @param {Child} text @param {Tone} tone */
export function toast(text, tone = "good") {
  const shown = notice(tone, text);
  document.getElementById("toasts")?.append(shown);
  setTimeout(() => shown.remove(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}

/** An error in words, with what to do next. @param {unknown} error */
export function explained(error) {
  if (error instanceof ApiError) return `${error.message} ${error.fix}`.trim();
  return error instanceof Error ? error.message : String(error);
}
