// The part of the address after #: a view and its options, so that reload and back keep the place.

export const link = (view, options = {}) => `#${view}?${new URLSearchParams(options)}`;

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, options: Object.fromEntries(new URLSearchParams(query)) };
}

export const rememberOptions = (view, options) => history.replaceState(null, "", link(view, options));
