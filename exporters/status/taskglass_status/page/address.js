// The part of the address after "#" holds the whole view, so that Back, a reload and a link all
// work. With neither a process, a task, stored jobs nor a filter, it is the view of the service.

const OFFSETS = ["names_offset", "tasks_offset", "slots_offset", "offset"];
const FILTERS = ["name", "search", "slot", "state", "held_by", "error"];

const isFilter = (key) => FILTERS.includes(key) || key.startsWith("label.");
const view = () => new URLSearchParams(location.hash.slice(1));
const filters = () => [...view()].filter(([key, value]) => isFilter(key) && value.trim());

// The present address with these changes. An empty value takes a key out.
function addressWith(changes) {
  const next = view();
  if (Object.keys(changes).some(isFilter)) {
    for (const key of OFFSETS) next.delete(key);
  }
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  return `#${next}`;
}

// From the path, since a relative address would miss a prefix that has no slash at its end.
function endpoint(path, process = null) {
  const root = location.origin + location.pathname.replace(/\/*$/, "/");
  return process ? `${root}processes/${encodeURIComponent(process)}/${path}` : root + path;
}
