<scene>
  <lvcs cs_name="wgs84" local_XYZ_unit="meters" geo_angle_unit="degrees" origin_lon="0" origin_lat="0" origin_elev="0" lon_scale="0" lat_scale="0" local_origin_x="0" local_origin_y="0" theta="0" />
  <local_origin x="0" y="0" z="0" />
  <scene_paths path="stoker-blocks-7b46dc71157c9e30/" is_model_local="true" />
  <version number="2" />
  <appearance apm="boxm2_mog3_grey16" />
  <appearance apm="boxm2_num_obs" />
  <block id_i="0" id_j="0" id_k="0" origin_x="-1.0" origin_y="-1.0" origin_z="-0.2" dim_x="0.5" dim_y="0.5" dim_z="0.5" num_x="2" num_y="4" num_z="3" init_level="1" max_level="4" max_mb="1000" p_init="0.001" random="0" />
  <block id_i="1" id_j="0" id_k="0" origin_x="0.0" origin_y="-1.0" origin_z="-0.2" dim_x="0.5" dim_y="0.5" dim_z="0.5" num_x="2" num_y="4" num_z="3" init_level="1" max_level="4" max_mb="1000" p_init="0.001" random="0" />
  <metadata name="background" value="black" />
  <metadata name="orbit" value="[[[[12.363648387545801, 0.0, 6.0], [0.0, 12.363648387545801, 4.5], [0.0, 0.0, 1.0]], [[0.6401843996644799, 0.7682212795973759, -0.0], [0.2912556479277471, -0.2427130399397892, -0.9253434647704465], [-0.7108685405730217, 0.5923904504775181, -0.37912988830561156]], [-0.21766269588592344, 0.29702008262631696, 4.286537299655321], 12, 9], [0.1, 0.2, 0.3], [0.0, 0.0, 1.0]]" />
</scene>
