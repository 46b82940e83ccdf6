// The test appends the dashboard and each panel's options to this file, as typed constants.
import type { Dashboard } from '@grafana/schema';
import type * as Stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as Series from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

// JSON holds an enum's value, not its name.
type Plain<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;

interface Panels {
  stat: { options: Stat.Options; custom: Record<string, never> };
  timeseries: { options: Series.Options; custom: Series.FieldConfig };
}

