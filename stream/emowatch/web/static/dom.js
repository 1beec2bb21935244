// A minimal virtual DOM. Strings always become text nodes and are never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Return a virtual element (hyperscript). `selector` is a tag name with optional `.class` suffixes. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: className || null }, children };
}

/** Update `parent` to match `children`. Reusing elements preserves focus, scroll position and selection. */
export function patchChildren(parent, children) {
  const unusedNodes = new Map([...parent.childNodes].map((node) => [node.key, node]));
  const nodes = [];
  for (const [path, child] of flattenChildren(children, "")) {
    const key = child.tag ? `${child.tag} ${child.props.key ?? path}` : `text ${path}`;
    const node = unusedNodes.get(key) ?? createNode(parent, child);
    unusedNodes.delete(key);
    node.key = key;
    if (child.tag) updateElement(node, child);
    else if (node.data !== String(child)) node.data = child;
    nodes.push(node);
  }
  for (const node of unusedNodes.values()) node.remove();
  let nextNode = parent.firstChild;
  for (const node of nodes) {
    if (node === nextNode) nextNode = nextNode.nextSibling;
    else parent.insertBefore(node, nextNode);
  }
}

function* flattenChildren(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* flattenChildren(child, `${path}${index}.`);
    else if (child != null && child !== false && child !== "") yield [`${path}${index}`, child];
  }
}

function createNode(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const inSvg = tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return inSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
}

function updateElement(node, { props, children }) {
  patchChildren(node, children);
  for (const name of Object.keys({ ...node.props, ...props })) {
    const value = props[name];
    if (name === "value") {
      if (node.getAttribute("value") !== value) node.setAttribute("value", value);
      if (node.value !== value) node.value = value;
    } else if (name === "key" || value === node.props?.[name]) continue;
    else if (name.startsWith("on")) node[name] = value ?? null;
    else if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.props = props;
}
