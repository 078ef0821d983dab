// Fields, forms and dialogs.

import { fill, h } from "./dom.js";
import { explained, iconButton, notice } from "./widgets.js";

/** @import { Child, Props } from "./dom.js" */
/** @typedef {Record<string, string>} Values by each control's name */

/** @param {Child} title @param {HTMLElement} control @param {Child} hint */
export function field(title, control, hint = null) {
  return h("label", { class: "field" }, h("span", {}, title), control, hint && h("small", {}, hint));
}

/** @param {string} name @param {Props} props */
export function input(name, props = {}) {
  return h("input", { name, autocomplete: "off", spellcheck: "false", "data-key": name, ...props });
}

/** @param {string} name @param {Props} props */
export function textArea(name, { value = "", ...props } = {}) {
  return Object.assign(h("textarea", { name, rows: 3, "data-key": name, ...props }), { value });
}

/** @param {string} name @param {[value: string, text: string][]} options @param {Props} props */
export function select(name, options, { value: chosen, ...props } = {}) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { name, "data-key": name, ...props }, items);
}

/** @param {string} name @param {Child} text @param {Props} props */
export function checkbox(name, text, props = {}) {
  return h("label", { class: "check" }, input(name, { type: "checkbox", ...props }), text);
}

/** @param {HTMLFormElement} element @returns {Values} */
export function valuesOf(element) {
  return Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)]));
}

/**
 * @typedef {object} FormOptions
 * @property {Child} body
 * @property {string} submit the button's text
 * @property {(values: Values) => unknown} action its error is shown in the form, which keeps what was typed
 * @property {boolean} [danger] for what stops work or cannot be undone
 */

/** @param {FormOptions} options @param {Child[]} otherButtons */
export function form({ body, submit, action, danger }, ...otherButtons) {
  const problem = h("div");
  const send = h("button", { type: "submit", class: danger ? "danger" : "primary" }, submit);
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaBusy) return;
    send.ariaBusy = "true";
    fill(problem);
    try {
      await action(valuesOf(element));
    } catch (error) {
      fill(problem, notice("bad", explained(error)));
    } finally {
      send.ariaBusy = null;
    }
  };
  const element = h("form", { class: "stack", onsubmit }, body, problem, h("footer", {}, otherButtons, send));
  return element;
}

/** Opens a modal dialog, which Escape closes. @param {Child} title @param {Child[]} content */
export function dialog(title, ...content) {
  const heading = h("h2", { id: `dialog-${document.querySelectorAll("dialog").length}` }, title);
  const close = iconButton("close", "Close this dialog", () => element.close());
  const props = { "aria-labelledby": heading.id, onclose: () => element.remove() };
  const element = h("dialog", props, h("header", {}, heading, close), h("div", { class: "stack" }, content));
  document.body.append(element);
  element.showModal();
  element.querySelector("form")?.querySelector("input, select, textarea")?.closest("label")?.control?.focus();
  return element;
}

/**
 * A form in a dialog, which closes once `action` has succeeded.
 * @param {Child} title @param {FormOptions} options @returns {Promise<boolean>} false if it was cancelled
 */
export function ask(title, options) {
  return new Promise((resolve) => {
    /** @param {Values} values */
    const action = async (values) => {
      await options.action(values);
      resolve(true);
      opened.close();
    };
    const cancel = h("button", { type: "button", onclick: () => opened.close() }, "Cancel");
    const opened = dialog(title, form({ ...options, action }, cancel));
    opened.addEventListener("close", () => resolve(false));
  });
}
