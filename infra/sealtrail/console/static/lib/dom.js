// Builds elements. Agents' text is hostile, so a string only ever becomes a text node, and never markup.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */
/** @typedef {Record<string, any>} Props */

// Characters that take no room, look like a plain space, or change the direction of the text around them.
const HIDDEN = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const PLAIN = /^[\t\n -~]*$/;
const MAX_MARKS = 200; // in one string; further hidden characters are spelled out, but not highlighted
const SPOKEN = new Set(["title", "aria-label", "placeholder"]);

/** @param {string} char */
function spelled(char) {
  const code = (char.codePointAt(0) ?? 0).toString(16);
  if (code.length <= 2) return `\\x${code.padStart(2, "0")}`;
  return code.length <= 4 ? `\\u${code.padStart(4, "0")}` : `\\U${code.padStart(8, "0")}`;
}

/** Spells out hidden characters, as the commands do. @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, spelled);
}

/** @param {string} text @returns {Node} */
function textNode(text) {
  if (PLAIN.test(text)) return document.createTextNode(text);
  const isolated = document.createElement("bdi"); // or right-to-left text would reorder its neighbours
  let start = 0;
  for (const match of text.matchAll(HIDDEN)) {
    if (isolated.childElementCount === MAX_MARKS) break;
    const mark = h("mark", { class: "hidden-char", title: "A hidden character" }, spelled(match[0]));
    isolated.append(text.slice(start, match.index), mark);
    start = match.index + match[0].length;
  }
  isolated.append(visible(text.slice(start)));
  return isolated;
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : textNode(String(child))];
}

/** @param {HTMLElement | SVGElement} element @param {Props} props */
function assign(element, props) {
  for (const [name, value] of Object.entries(props)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "class") element.setAttribute(name, [value].flat().filter(Boolean).join(" "));
    else if (name === "href") element.setAttribute(name, ownAddress(value));
    else element.setAttribute(name, value === true ? "" : SPOKEN.has(name) ? visible(value) : value);
  }
}

/** @param {string} address */
function ownAddress(address) {
  if (new URL(address, location.href).origin !== location.origin)
    throw new Error("A link leaves the console.");
  return address;
}

/**
 * `h("a", { href: "/alerts", class: ["link", isNew && "new"], onclick }, "text", otherElement)`
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props} props @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  assign(element, props);
  return fill(element, children);
}

/** @param {string} tag @param {Props} props @param {Child[]} children */
export function svg(tag, props = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  assign(element, props);
  return fill(element, children);
}

/**
 * Replaces an element's children. The focus stays on the element with the same `data-key`.
 * @template {Element} Parent
 * @param {Parent} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.getAttribute("data-key");
  parent.replaceChildren(...nodes(children));
  const successor = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  return parent;
}
