// Builds elements. Text is only ever appended as text, so a name from a model cannot become markup.

const SVG = "http://www.w3.org/2000/svg";

/** html("td.number", {title: "..."}, children...). The attributes are optional. */
export function html(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElementNS(SVG, tag), classes, content);
}

function filled(element, classes, content) {
  if (classes.length) element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  return fill(element, content);
}

/** Replaces an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity).filter(isPresent)) element.append(child);
  return element;
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

export function pageData() {
  return JSON.parse(document.getElementById("data").textContent);
}
