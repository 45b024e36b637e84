// The parts of htmx and Idiomorph, in static/vendor, that the page's scripts use.

declare const htmx: { process(root: Element): void };

declare const Idiomorph: {
  morph(
    old: Element,
    fresh: Node[],
    options: {
      morphStyle: "innerHTML" | "outerHTML";
      callbacks: { beforeNodeMorphed(old: Node): boolean; beforeAttributeUpdated(name: string): boolean };
    },
  ): void;
};

interface HtmxRequest {
  elt: HTMLElement;
  xhr: XMLHttpRequest;
  requestConfig: { elt: HTMLElement; verb: string };
}

interface DocumentEventMap {
  "htmx:configRequest": CustomEvent<{ headers: Record<string, string> }>;
  "htmx:beforeSend": CustomEvent<HtmxRequest>;
  "htmx:beforeSwap": CustomEvent<HtmxRequest & { shouldSwap: boolean }>;
  "htmx:afterSwap": CustomEvent<HtmxRequest>;
}
