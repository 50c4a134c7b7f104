<scene>
  <lvcs cs_name="wgs84" local_XYZ_unit="meters" geo_angle_unit="degrees" origin_lon="0" origin_lat="0" origin_elev="0" lon_scale="0" lat_scale="0" local_origin_x="0" local_origin_y="0" theta="0" />
  <local_origin x="0" y="0" z="0" />
  <scene_paths path="stoker-blocks-87d7f01fdc77d3a4/" is_model_local="true" />
  <version number="2" />
  <stoker_format number="2" />
  <appearance apm="stoker_gauss_yuv16" />
  <appearance apm="boxm2_num_obs_single" />
  <block id_i="0" id_j="0" id_k="0" origin_x="-2.0" origin_y="-1.0" origin_z="0.0" dim_x="1.0" dim_y="1.0" dim_z="1.0" num_x="2" num_y="3" num_z="3" init_level="1" max_level="4" max_mb="1000" p_init="0.001" random="0" />
  <block id_i="1" id_j="0" id_k="0" origin_x="0.0" origin_y="-1.0" origin_z="0.0" dim_x="1.0" dim_y="1.0" dim_z="1.0" num_x="2" num_y="3" num_z="3" init_level="1" max_level="4" max_mb="1000" p_init="0.001" random="0" />
  <metadata name="background" value="learned" />
  <metadata name="stoker_viewpoints" value="[[-5.081782260555318, -7.428020534187105, 0.7999999999999999], [-2.6596818599520553, -8.598028402130454, 0.8], [0.0, -9.0, 0.8], [2.6596818599520553, -8.598028402130454, 0.7999999999999998], [5.081782260555318, -7.428020534187105, 0.7999999999999999]]" />
  <metadata name="orbit" value="[[[[12.363648387545801, 0.0, 6.0], [0.0, 12.363648387545801, 4.5], [0.0, 0.0, 1.0]], [[0.9931506043228762, 0.1168412475673972, -0.0], [-0.005454796645825457, 0.046365771489516386, -0.9989096357667868], [-0.1167138480500857, 0.9920677084257284, 0.04668553922003428]], [-0.12268330994576708, 1.2898548518635022, 8.320530227490611], 12, 9], [0.0, 0.0, 0.0], [0.0, 0.0, 1.0]]" />
</scene>
