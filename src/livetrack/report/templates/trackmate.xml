<?xml version="1.0" encoding="UTF-8"?>
{% macro feature(key, dimension="NONE", isint=false, name=none) %}
        <Feature feature="{{ key }}" name="{{ name or key }}" shortname="{{ name or key }}" dimension="{{ dimension }}" isint="{{ isint | lower }}" />
{%- endmacro %}
{% set radius = summary.preset.detect.head_um / 2 %}
<TrackMate version="7.0.0">
  <Log>Tracked by livetrack {{ summary.livetrack }}.</Log>
  <Model spatialunits="micron" timeunits="sec">
    <FeatureDeclarations>
      <SpotFeatures>
{{ feature("QUALITY", "QUALITY", name="Quality") }}
{% for axis in "XYZ" %}
{{ feature("POSITION_" ~ axis, "POSITION", name=axis) }}
{% endfor %}
{{ feature("POSITION_T", "TIME", name="T") }}
{{ feature("FRAME", isint=true, name="Frame") }}
{{ feature("RADIUS", "LENGTH", name="Radius") }}
{{ feature("VISIBILITY", isint=true, name="Visibility") }}
{{ feature("MANUAL_SPOT_COLOR", isint=true, name="Manual spot color") }}
      </SpotFeatures>
      <EdgeFeatures>
{{ feature("SPOT_SOURCE_ID", isint=true, name="Source spot ID") }}
{{ feature("SPOT_TARGET_ID", isint=true, name="Target spot ID") }}
      </EdgeFeatures>
      <TrackFeatures>
{{ feature("TRACK_INDEX", isint=true, name="Track index") }}
{{ feature("TRACK_ID", isint=true, name="Track ID") }}
{% for name, dimension in feature_dimensions.items() %}
{{ feature(name | upper, dimension, name=name.split("_")[0] | upper) }}
{% endfor %}
      </TrackFeatures>
    </FeatureDeclarations>
    <AllSpots nspots="{{ spot_count }}">
{# These values are all numbers, and escaping them would dominate the run time. #}
{% autoescape false %}
{% for frame, rows in spots_by_frame %}
      <SpotsInFrame frame="{{ frame }}">
{% for id, _, t_s, _, _, _, measured, x_um, y_um, colour in rows %}
        <Spot ID="{{ id }}" name="ID{{ id }}" FRAME="{{ frame }}" POSITION_T="{{ t_s }}" POSITION_X="{{ x_um }}" POSITION_Y="{{ y_um }}" POSITION_Z="0" RADIUS="{{ radius }}" QUALITY="{{ measured }}" VISIBILITY="1" MANUAL_SPOT_COLOR="{{ colour }}" />
{% endfor %}
      </SpotsInFrame>
{% endfor %}
{% endautoescape %}
    </AllSpots>
    <AllTracks>
{% for id, pairs in links_by_track.items() %}
{% set row = tracks.get(id, {}) %}
      <Track name="{{ id }} {{ row.get("grade", "") }}" TRACK_ID="{{ id }}" TRACK_INDEX="{{ loop.index0 }}"{% for name in feature_dimensions if row.get(name) %} {{ name | upper }}="{{ row[name] }}"{% endfor %}>
{% for source, target in pairs.tolist() %}
        <Edge SPOT_SOURCE_ID="{{ source }}" SPOT_TARGET_ID="{{ target }}" />
{% endfor %}
      </Track>
{% endfor %}
    </AllTracks>
    <FilteredTracks>
{% for id in links_by_track %}
      <TrackID TRACK_ID="{{ id }}" />
{% endfor %}
    </FilteredTracks>
  </Model>
  <Settings>
    <ImageData filename="{{ image_path.name if image_path else "" }}" folder="{{ image_path.parent if image_path else "" }}" nslices="1" nframes="{{ last_frame + 1 }}" pixelwidth="{{ unit_um }}" pixelheight="{{ unit_um }}" voxeldepth="1" timeinterval="{{ 1 / (summary.fps or 1) }}" />
    <DetectorSettings DETECTOR_NAME="MANUAL_DETECTOR" RADIUS="{{ radius }}" />
    <InitialSpotFilter feature="QUALITY" value="-1" isabove="true" />
    <SpotFilterCollection />
    <TrackerSettings TRACKER_NAME="MANUAL_TRACKER" />
    <TrackFilterCollection />
    <AnalyzerCollection><SpotAnalyzers /><EdgeAnalyzers /><TrackAnalyzers /></AnalyzerCollection>
  </Settings>
  <GUIState state="ConfigureViews" />
</TrackMate>
