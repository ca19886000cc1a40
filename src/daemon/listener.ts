import type { Host } from "../host/host";
import type { Site, WebServer } from "../http";
import type { Listen } from "../model/listen";
import type { Team } from "../model/team";

const isSame = (a: Listen | null, b: Listen | null): boolean => a?.host === b?.host && a?.port === b?.port;

/** The daemon's port. The site, with its counters, lasts through a change of address. */
export class Listener {
  /** Null until there has been an address: a daemon without one does not load the web server. */
  site: Site | null = null;
  private server: WebServer | null = null;

  constructor(
    private readonly host: Host,
    private readonly teams: () => readonly Team[],
    private readonly log: (line: string) => void,
  ) {}

  /** Null closes the port. If the new address cannot be had, this throws, and the old one stays. */
  async listenOn(wanted: Listen | null): Promise<void> {
    const old = this.server;
    if (isSame(wanted, old?.listen ?? null)) return;
    if (wanted === null) {
      this.server = null;
    } else {
      const { serve, Site } = await import("../http");
      const site = (this.site ??= new Site(this.host, this.teams));
      // 0.0.0.0 cannot have a port beside 127.0.0.1.
      const isInTheWay = old?.listen.port === wanted.port && wanted.port !== 0;
      if (isInTheWay) {
        await old.close();
        this.server = null;
      }
      try {
        this.server = await serve(site, wanted);
      } catch (error) {
        if (isInTheWay) this.server = await serve(site, old.listen);
        throw error;
      }
    }
    await old?.close();
    this.log(this.server ? `Serving ${this.server.url}` : "The port is closed: config.yaml has no listen.");
  }

  async close(): Promise<void> {
    this.site?.close();
    await this.server?.close();
  }
}
