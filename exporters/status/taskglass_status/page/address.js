// The part of the address after "#" holds the whole view, so that Back, a reload and a link all work.

const OFFSETS = ["names_offset", "tasks_offset"];
const isFilter = (key) => ["name", "search", "slot", "state"].includes(key) || key.startsWith("label.");

const view = () => new URLSearchParams(location.hash.slice(1));
const filters = () => [...view()].filter(([key, value]) => isFilter(key) && value.trim());

// The present address with these changes. An empty value takes a key out.
function addressWith(changes) {
  const next = view();
  if (Object.keys(changes).some(isFilter)) for (const key of OFFSETS) next.delete(key);
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  return `#${next}`;
}

// From the path, since a relative address would miss a prefix that has no slash at its end.
const endpoint = (path) => location.origin + location.pathname.replace(/\/*$/, "/") + path;
