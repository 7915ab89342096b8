// A GpuNode's `spec.address`.

export const AGENT_PORT = 8423;

export const ADDRESS =
  /^([a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:.]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}))?$/;
export const ADDRESS_HINT =
  "a host, or host:port with a port below 65000, such as studio.lan, 192.168.1.20:9000 or [fd00::2]";

export const hostOf = (address: string): string => address.replace(/:\d+$/, "");

export const portOf = (address: string): number => Number(/:(\d+)$/.exec(address)?.[1] ?? AGENT_PORT);

export function endpointsAt(address: string): { control: string; inference: string } {
  const [host, port] = [hostOf(address), portOf(address)];
  return { control: `${host}:${port}`, inference: `${host}:${port + 1}` };
}
