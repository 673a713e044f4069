// Builds and updates elements. Text from the service enters the page only as text nodes and
// attribute values, never as markup.

const $ = (selector) => document.querySelector(selector);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// An element. Children may be nested in lists, and those that are null or false are left out.
function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const idOf = (node) => node.dataset?.id;

// False while the page draws a view that the reader has just asked for.
let keepsWhatIsInUse = true;

// Whether the reader has the focus or a selection in it.
function inUse(node) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && node.contains(selection.anchorNode);
  return hasSelection || node.contains(document.activeElement);
}

// Changes only what differs, so that focus, selection and scroll positions survive a refresh.
// An element with a data-id stays with that id. While it is in use it is never moved or removed.
function update(parent, ...children) {
  const oldNodes = [...parent.childNodes];
  const withId = new Map(oldNodes.filter(idOf).map((node) => [idOf(node), node]));
  const withoutId = oldNodes.filter((node) => !idOf(node));
  const wanted = fill(document.createDocumentFragment(), {}, children).childNodes;
  const nodes = [...wanted].map((next) => {
    const match = idOf(next) ? withId.get(idOf(next)) : withoutId.shift();
    withId.delete(idOf(next));
    return match?.nodeName === next.nodeName ? patch(match, next) : next;
  });
  const kept = new Set(nodes);
  for (const [index, node] of oldNodes.entries()) {
    if (kept.has(node)) continue;
    if (keepsWhatIsInUse && idOf(node) && inUse(node)) {
      node.classList.add("gone");
      nodes.splice(index, 0, node);
    } else {
      node.remove();
    }
  }
  arrange(parent, nodes);
}

function patch(old, next) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
  } else if (!old.isEqualNode(next)) {
    for (const name of old.getAttributeNames()) {
      const isTheReaders = name === "open" && keepsWhatIsInUse;
      if (!isTheReaders && !next.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) old.setAttribute(name, value);
    update(old, [...next.childNodes]);
  }
  return old;
}

// Moving a node takes its focus and selection away, so the others move around it.
function arrange(parent, nodes) {
  let cursor = parent.firstChild;
  for (const node of nodes) {
    const isAhead =
      cursor &&
      node.parentNode === parent &&
      cursor.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === cursor || (isAhead && inUse(node))) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

// For when the reader has asked for something else, so that nothing of the old view stays.
function afresh(draw) {
  const before = keepsWhatIsInUse;
  keepsWhatIsInUse = false;
  try {
    draw();
  } finally {
    keepsWhatIsInUse = before;
  }
}

// What is unfolded is being read, so it keeps its place on the screen whatever grows above it.
function holdingStill(draw) {
  const isOnScreen = (node) => {
    const { top, bottom } = node.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const unfolded = [...document.querySelectorAll("details[open]")].find(isOnScreen);
  const top = unfolded?.getBoundingClientRect().top;
  draw();
  if (unfolded?.isConnected) scrollBy(0, unfolded.getBoundingClientRect().top - top);
}
